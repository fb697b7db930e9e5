//! The pieces of SQL from which queries are drawn, each with its weight.
//!
//! `{n}` and `{s}` are a number column and a text column, and `{other n}` is one from the other side of a join
//! or from outside a subquery. `{:i}` and `{:t}` are a number parameter and a text parameter. `{rows}` and
//! `{numbers}` are subqueries.

type Choices = &'static [(usize, &'static str)];

pub const JOINS: Choices = &[
    (16, " JOIN {source} ON {link}{more}"),
    (12, " LEFT JOIN {source} ON {link}{more}"),
    (4, " RIGHT JOIN {source} ON {link}{more}"),
    (2, " LEFT JOIN {source} ON {tie}{more}"),
    (2, " LEFT JOIN {source} ON {link} AND {other n} = {:i}"),
    (1, " LEFT JOIN {source} ON {link} AND {other n} = {number}"),
    (1, " JOIN {source} ON {link} OR {link}"),
    (1, " STRAIGHT_JOIN {source} ON {link}"),
    (2, " JOIN {source} USING ({shared})"),
    (2, " LEFT JOIN {source} USING ({shared})"),
    (2, " RIGHT JOIN {source} USING ({shared})"),
    (1, " NATURAL LEFT JOIN {source}"),
    (1, " CROSS JOIN {source}"),
    (1, ", {source}"),
];

pub const INDEX_HINTS: &[&str] = &[" USE INDEX (by_ref)", " FORCE INDEX (by_ref)", " IGNORE KEY (by_ref)"];

pub const SET_OPERATORS: Choices = &[(4, "UNION"), (3, "UNION ALL"), (1, "EXCEPT"), (1, "INTERSECT")];

pub const GROUPINGS: Choices = &[
    (5, ""),
    (6, " GROUP BY {group}"),
    (1, " GROUP BY {group}, {text column}"),
    (1, " GROUP BY {group} WITH ROLLUP"),
    (1, " GROUP BY {group} ORDER BY {aggregate}, 1 LIMIT 1"),
    (2, " GROUP BY {group} HAVING {aggregate} > 1"),
    (1, " GROUP BY {group} HAVING {group} = {:i}"),
    (1, " GROUP BY {number column} HAVING {aggregate} = {:i}"),
];

pub const RECURSION: &str = "WITH RECURSIVE tree AS (SELECT id, ref, v FROM {table} WHERE id = {:i} UNION \
                             SELECT r.id, r.ref, r.v FROM {table} r JOIN tree ON {step}) ";

/// Short queries of the kinds for which rules are easily too narrow. Long random ones hide that, since some
/// other part of them mostly widens the delete. `{n}` is of `x`, `{other n}` of `y`, and `{same}` is one table.
pub const PITFALLS: &[&str] = &[
    "SELECT x.id FROM {table} x WHERE x.id = :i AND x.id NOT IN (SELECT y.ref FROM {table} y WHERE y.v > 1)",
    "SELECT x.id, x.ref IN (SELECT y.v FROM {table} y WHERE y.id > 2) FROM {table} x WHERE x.ref = :i",
    "SELECT x.id FROM {table} x WHERE NOT EXISTS (SELECT 1 FROM {table} y WHERE y.id = :i AND y.id = {n})",
    "SELECT x.id FROM {table} x LEFT JOIN {table} y ON y.id = {n} AND y.id = :i WHERE y.id IS NULL",
    "SELECT x.v, y.v FROM {table} x LEFT JOIN {table} y ON {link} AND {n} = {number} WHERE {tie}",
    "SELECT x.id FROM (SELECT * FROM {table} ORDER BY v, id, ref LIMIT 2) x WHERE {n} = :i",
    "SELECT x.total FROM (SELECT id, ref, v, SUM(v) OVER () total FROM {table}) x WHERE {n} = :i",
    "SELECT x.total FROM (SELECT ref, SUM(v) total FROM {table} GROUP BY ref WITH ROLLUP) x WHERE x.ref <=> :i",
    "WITH RECURSIVE tree AS (SELECT id, ref FROM {same} WHERE v > 2 UNION SELECT r.id, r.ref FROM {same} r \
     JOIN tree ON {step}) SELECT * FROM tree WHERE id = :i",
    "SELECT x.id, y.id FROM {same} x JOIN {same} y ON x.ref = y.ref WHERE x.v = :i AND y.id = :j",
    "SELECT x.v FROM {table} x JOIN {table} y ON x.ref = y.id WHERE x.id = :i AND y.v = :j",
    "SELECT y.v FROM {table} x JOIN {table} y ON {s} = {other s} WHERE {s} = :t",
    "SELECT x.v FROM {table} x JOIN {table} y ON {s} = {other n} WHERE {other n} = :i",
    "SELECT y.v FROM {table} x JOIN {table} y ON {n} = {other n} WHERE {s} = :t",
    "SELECT x.id FROM {table} x WHERE {tie} {operator} {filter}",
    "SELECT x.id FROM {table} x WHERE x.id >= :i ORDER BY x.v, x.id",
];

pub fn choices(name: &str) -> Choices {
    match name {
        "step" => &[(1, "r.id = tree.ref"), (1, "r.ref = tree.id")],
        "shared" => &[(3, "id"), (2, "ref"), (1, "code"), (1, "id, ref")],
        "direction" => &[(1, ""), (1, " DESC")],
        "page" => &[(2, ""), (3, " LIMIT 1"), (1, " LIMIT {:skip}, 1"), (1, " LIMIT 2 OFFSET {:skip}")],
        "more" => &[(12, ""), (7, " AND {condition}"), (1, " AND {condition} {operator} {condition}")],
        "operator" => &[(3, "AND"), (3, "OR"), (2, "||"), (2, "XOR"), (1, "&&")],
        "order" => &[(1, "<"), (1, "<="), (1, ">"), (1, ">="), (1, "<>")],
        "link" => &[
            (24, "{n} = {other n}"),
            (8, "{other s} = {s}"),
            (2, "{n} <=> {other n}"),
            (1, "{s} <=> {other s}"),
            (1, "{s} = {other n}"),
            (1, "{n} = {other s}"),
            (1, "{n} {order} {other n}"),
            (1, "{n} = {other n} + 1"),
        ],
        "tie" => &[
            (24, "{n} = {:i}"),
            (3, "{:i} = {n}"),
            (10, "{s} = {:t}"),
            (1, "{n} <=> {:i}"),
            (1, "{s} = {:i}"),
            (2, "{n} IN ({:i}, {:i})"),
            (1, "{n} IN ({:i}, {number})"),
            (2, "({n} = {:i} OR {n} = {:i})"),
            (1, "({s} = {:t} OR {n} = {:t})"),
            (1, "({:i} = 1 OR {n} = {:i})"),
            (1, "({n}, {s}) = ({:i}, {:t})"),
            (2, "{n} = {:i} {operator} {n} = {number}"),
        ],
        "condition" => &[
            (8, "{tie}"),
            (4, "{link}"),
            (24, "{filter}"),
            (8, "{loose comparison}"),
            (5, "({condition} {operator} {condition})"),
            (2, "NOT ({condition})"),
            (1, "NOT {filter}"),
            (1, "({condition}) IS NOT TRUE"),
            (1, "({condition}) = 0"),
            (1, "CASE WHEN {condition} THEN 0 ELSE 1 END"),
        ],
        "filter" => &[
            (4, "{n} = {number}"),
            (4, "{s} = {word}"),
            (4, "{n} {order} {number}"),
            (2, "{s} {order} {word}"),
            (3, "{n} IS NULL"),
            (2, "{n} IS NOT NULL"),
            (1, "{s} IS NULL"),
            (1, "{n} <=> NULL"),
            (1, "NOT {n} <=> {number}"),
            (2, "{n} IN ({number}, {number}, NULL)"),
            (2, "{s} IN ({word}, {word})"),
            (1, "{n} NOT IN ({number}, {number})"),
            (1, "{s} NOT IN ({word}, {word})"),
            (1, "{n} BETWEEN 2 AND {number}"),
            (1, "{n} NOT BETWEEN 2 AND {number}"),
            (1, "{s} LIKE 'a%'"),
            (1, "{s} = {number}"),
            (1, "{n} = '01'"),
            (1, "{n} < 2.5"),
            (1, "{n} = TRUE"),
            (1, "{n}"),
        ],
        "loose comparison" => &[
            (4, "{n} {order} {:i}"),
            (1, "{s} {order} {:t}"),
            (1, "{n} BETWEEN {:i} AND {:i}"),
            (1, "{n} + 1 = {:i}"),
            (1, "COALESCE({n}, 1) = {:i}"),
            (1, "{s} LIKE CONCAT({:t}, '%')"),
            (1, "UPPER({s}) = {:t}"),
            (1, "{s} = {:t} COLLATE utf8mb4_general_ci"),
            (1, "{s} = BINARY {:t}"),
        ],
        "subquery condition" => &[
            (5, "EXISTS ({rows})"),
            (5, "NOT EXISTS ({rows})"),
            (5, "{n} IN ({numbers})"),
            (4, "{n} NOT IN ({numbers})"),
            (1, "NOT ({n} IN ({numbers}))"),
            (1, "({n} IN ({numbers})) IS NULL"),
            (1, "{:i} IN ({numbers})"),
            (1, "{s} IN (SELECT tag FROM {table} WHERE ref = {:i})"),
            (1, "{n} = ANY ({numbers})"),
            (1, "{n} {order} ALL ({numbers})"),
            (1, "{n} = ALL ({numbers})"),
            (2, "{n} = {scalar}"),
            (1, "{scalar} = {:i}"),
        ],
        "scalar" => &[
            (3, "(SELECT COUNT(*) FROM {table} s WHERE s.ref = {number column})"),
            (1, "(SELECT MAX(s.v) FROM {table} s WHERE s.tag = {text column})"),
            (1, "(SELECT SUM(s.v) FROM {table} s WHERE s.ref = {:i})"),
            (
                1,
                "(SELECT g.v FROM (SELECT tag, SUM(v) v FROM {table} GROUP BY tag) g WHERE g.tag = {:t} \
                 ORDER BY 1 LIMIT 1)",
            ),
            (3, "(({rows}) ORDER BY 1 LIMIT 1)"),
            (1, "EXISTS ({rows})"),
            (2, "({n} IN ({numbers}))"),
        ],
        "output" => &[
            (30, "{n}"),
            (2, "COALESCE({n}, {number})"),
            (1, "{n} + {n}"),
            (1, "LENGTH({s})"),
            (1, "IF({filter}, {n}, 1)"),
            (1, "{number}"),
            (2, "RANK() OVER (PARTITION BY {number column} ORDER BY {number column})"),
            (1, "COUNT(*) OVER ()"),
            (1, "SUM({number column}) OVER (ORDER BY {number column})"),
        ],
        "aggregate" => &[
            (3, "COUNT(*)"),
            (1, "COUNT({n})"),
            (1, "COUNT(DISTINCT {s})"),
            (2, "SUM({n})"),
            (2, "MAX({n})"),
            (1, "MIN({n})"),
            (1, "BIT_XOR({n})"),
            (1, "SUM({filter})"),
        ],
        _ => unreachable!("no template has {name}"),
    }
}
