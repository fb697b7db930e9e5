use super::*;

fn parse(sql: &str) -> Select {
    sql.parse().unwrap_or_else(|why| panic!("{sql}: {why}"))
}

/// Whether the model has a column of this name anywhere.
fn has_column(select: &Select, name: &str) -> bool {
    format!("{:?}{:?}", select.query, select.ctes).contains(&format!("{name:?}])"))
}

#[test]
fn no_syntax_hides_a_column() {
    for expression in [
        "CAST(x AS CHAR(10) CHARACTER SET utf8mb4)",
        "cast(x as unsigned)",
        "CONVERT(x USING utf8mb4)",
        "CONVERT(x, DECIMAL(10, 2))",
        "CHAR(65, x USING ascii)",
        "BINARY x",
        "BINARY(x)",
        "!x",
        "~x",
        "a MOD x",
        "MOD(a, x)",
        "a DIV x",
        "a SOUNDS LIKE x",
        "a NOT REGEXP x",
        "a LIKE x ESCAPE '!'",
        "a LIKE BINARY x",
        "a <=> x",
        "a && x",
        "a || x",
        "a XOR x",
        "a << x",
        "(@v := x)",
        "x->>'$.a'",
        "x -> '$.a'",
        "1 MEMBER OF (x)",
        "JSON_VALUE(x, '$.a' RETURNING UNSIGNED DEFAULT '1' ON EMPTY)",
        "JSON_OBJECT('k', x)",
        "x COLLATE utf8mb4_bin",
        "x IS NOT TRUE",
        "x IS UNKNOWN",
        "a NOT BETWEEN 1 AND x",
        "CASE a WHEN 1 THEN 2 ELSE x END",
        "IF(a, x, NULL)",
        "LEFT(x, 2)",
        "REPLACE(x, 'a', 'b')",
        "INSERT(x, 1, 2, 'b')",
        "DATE(x)",
        "YEAR(x)",
        "TRIM(LEADING '0' FROM x)",
        "SUBSTRING(a FROM 1 FOR x)",
        "POSITION('a' IN x)",
        "EXTRACT(YEAR_MONTH FROM x)",
        "TIMESTAMPDIFF(DAY, a, x)",
        "DATE_ADD(a, INTERVAL x DAY)",
        "a - INTERVAL x HOUR_MINUTE",
        "x > DATE '2026-01-01'",
        "x = _utf8mb4'a' OR x = X'0a' OR x = b'1' OR x = 0x1f OR x = 0b1 OR x = N'a' OR x = 1e3",
        "MATCH (a, x) AGAINST (:q IN BOOLEAN MODE)",
        "MATCH (a) AGAINST (x WITH QUERY EXPANSION)",
        "COUNT(DISTINCT a, x)",
        "GROUP_CONCAT(DISTINCT a ORDER BY x DESC SEPARATOR ', ')",
        "SUM(a) OVER (PARTITION BY x ORDER BY a ROWS BETWEEN 1 PRECEDING AND CURRENT ROW)",
        "RANK() OVER (ORDER BY x)",
        "ROW(a, x) = ROW(1, 2)",
        "a > ALL (SELECT x FROM u)",
        "a = ANY (SELECT x FROM u)",
        "a NOT IN (SELECT 1 UNION SELECT x FROM u)",
        "(SELECT 1 FROM u ORDER BY x LIMIT 1)",
        "((SELECT a FROM u) ORDER BY x LIMIT 1)",
        "a = ANY ((SELECT 1) UNION (SELECT x FROM u))",
        "GROUP_CONCAT((SELECT 1) ORDER BY x)",
        "(WITH w AS (SELECT x FROM u) SELECT 1 FROM w)",
        "a /*!50000 + x */",
        "a /*M!100100 + x */",
        "t.key + t.order + x",
    ] {
        assert!(has_column(&parse(&format!("SELECT {expression} FROM t")), "x"), "{expression}");
    }
}

#[test]
fn words_that_mysql_does_not_reserve_are_names() {
    let words = "user value top offset end first next date time timestamp day year position current share start \
                 view full global final sample format settings sort cluster minus open qualify text comment \
                 status type level key_ any some unknown locked only escape member nulls";
    for word in words.split(' ') {
        for sql in
            [format!("SELECT a, {word} FROM t"), format!("SELECT a FROM t WHERE {word} = 1 ORDER BY {word}")]
        {
            assert!(has_column(&parse(&sql), word), "{sql}");
        }
        assert_eq!(parse(&format!("SELECT a FROM {word} WHERE a = 1")).tables[0].name, word);
    }
}

#[test]
fn the_clauses_that_applications_write_are_read() {
    for (sql, tables) in [
        (
            "SELECT SQL_CALC_FOUND_ROWS /*+ MAX_EXECUTION_TIME(9) */ a FROM t USE INDEX (PRIMARY, i) LIMIT :o, 9;",
            "t",
        ),
        ("SELECT /*!40001 SQL_NO_CACHE */ DISTINCTROW a FROM t x FORCE INDEX FOR ORDER BY (i) # end", "t"),
        ("SELECT STRAIGHT_JOIN a FROM t STRAIGHT_JOIN u IGNORE KEY (i) ON 1 FOR UPDATE", "t u"),
        ("select a from t where b=? order by a offset ? rows fetch first ? rows only", "t"),
        ("SELECT `t`.* FROM `t` WHERE `t`.`a` = :a LIMIT 1 OFFSET :n LOCK IN SHARE MODE", "t"),
        ("SELECT a FROM t FOR SHARE SKIP LOCKED", "t"),
        (
            "select `a` from ((`d`.`t` join `d`.`u` on((1 = 1))) left join `d`.`v` on(true)) group by a with rollup",
            "t u v",
        ),
        ("SELECT a FROM t LEFT JOIN (u, v) ON 1 NATURAL JOIN w CROSS JOIN x", "t u v w x"),
        (
            "SELECT TRIM(a FROM (b)) FROM ((SELECT 1 FROM t) UNION (SELECT 1) LIMIT 1, 2) d, u USE KEY FOR JOIN (i, j)",
            "t u",
        ),
        ("SELECT a FROM (t), (u JOIN v USING (a))", "t u v"),
        ("WITH RECURSIVE t (n) AS (SELECT 1 UNION ALL SELECT n FROM t, u) SELECT n FROM t", "u"),
        ("WITH t AS (SELECT a FROM t) (SELECT a FROM t) EXCEPT (SELECT a FROM u) ORDER BY 1", "t u"),
        (
            "SELECT 1 FROM t, JSON_TABLE(t.j, '$[*]' COLUMNS (n INT PATH '$')) j, LATERAL (SELECT 1 FROM u) l",
            "t u",
        ),
        ("SELECT (SELECT 1 FROM t) AS 'one' FROM DUAL", "t"),
        ("SELECT SUM(a) OVER w FROM t WINDOW w AS (ORDER BY a)", "t"),
        ("SELECT a_*2 FROM shop_*.orders_* o JOIN `x_?` ON 1 JOIN d.wp_*_posts p", "orders_* x_? wp_*_posts"),
    ] {
        let select = parse(sql);
        assert_eq!(
            Vec::from_iter(select.tables.iter().map(|table| table.name.as_str())).join(" "),
            tables,
            "{sql}"
        );
        assert_eq!(select.doubt, None, "{sql}");
    }
}

#[test]
fn a_partition_leaves_the_conditions_in_doubt() {
    let select = parse("SELECT a FROM t PARTITION (p0) JOIN u ON 1");
    assert!(select.tables.len() == 2 && select.doubt.is_some_and(|why| why.contains("PARTITION")));
}

#[test]
fn an_error_points_at_the_place() {
    for (sql, expected) in [
        ("SELECT a\nFROM t WHERE a = = :a", "line 2, column 18, near \"= :a\""),
        ("SELECT a FROM t WHERE (a = :a", "line 1, column 30"),
        ("SELECT a FROM t; DROP TABLE t", "column 18, near \"DROP TABLE t\""),
        ("DELETE FROM t", "column 1, near \"DELETE FROM t\""),
        ("SELECT 'a FROM t", "column 8"),
        ("SELECT a FROM t WHERE a = #{a}", "write a parameter like :id"),
        ("", "SELECT"),
    ] {
        let why = sql.parse::<Select>().unwrap_err();
        assert!(why.contains(expected), "{sql}: {why}");
    }
}

#[test]
fn no_text_makes_it_panic() {
    let pieces = "SELECT,FROM,WHERE,t,.,*,_,a_,(,),:,:a,?,',`,\",/*!,*/,#,\n,é,CAST(,AS,EXTRACT(,LOCK IN,AGAINST(,||,JOIN,\
                  ON,IN,=,1,WITH,MOD";
    let pieces = Vec::from_iter(pieces.split(',').chain([",", " ", " ", " ", " "]));
    let mut parsed = 0;
    for seed in 0..5000 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let tail = String::from_iter((0..rng.usize(..10)).map(|_| pieces[rng.usize(..pieces.len())]));
        parsed += usize::from(format!("SELECT {tail}").parse::<Select>().is_ok());
    }
    assert!(parsed > 100, "only {parsed} were queries");
    for deep in [
        "(".repeat(5000),
        "1+".repeat(9000),
        "NOT ".repeat(5000),
        "(SELECT ".repeat(5000),
        "1,".repeat(50_000),
    ] {
        assert!(format!("SELECT {deep}1").parse::<Select>().is_err());
    }
}
