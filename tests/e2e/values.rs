//! Random schemas and values, with `SELECT` as the oracle: each key must be deleted exactly.

use fastrand::Rng;

use crate::support::*;

const TABLES: usize = 30;
const ROWS: usize = 12;

/// A column's type, and a maker of values for it.
type Column = (String, Box<dyn Fn(&mut Rng) -> String>);

fn digits(rng: &mut Rng, most: usize) -> String {
    let length = if rng.bool() { most } else { rng.usize(0..=most) };
    std::iter::repeat_with(|| rng.digit(10)).take(length).collect()
}

fn sign(rng: &mut Rng) -> &'static str {
    if rng.bool() { "-" } else { "" }
}

fn clock(rng: &mut Rng, hours: u32) -> String {
    format!("{}:{}:{}.0{}", rng.u32(0..hours), rng.u32(0..60), rng.u32(0..60), digits(rng, 5))
        .replace(".0", if rng.bool() { ".0" } else { ".9" })
}

fn day(rng: &mut Rng, years: std::ops::Range<u32>) -> String {
    format!("{:04}-{}-{}", rng.u32(years), rng.u32(0..=12), rng.u32(0..=28))
}

/// Of a size that is printed with no exponent.
fn number(rng: &mut Rng) -> String {
    format!("{}{}.{}e{}", sign(rng), rng.u8(1..10), digits(rng, 17), rng.i8(-1..12))
}

fn json(rng: &mut Rng, depth: usize) -> String {
    let items = |rng: &mut Rng| Vec::from_iter((0..rng.usize(0..4)).map(|_| json(rng, depth - 1)));
    match rng.usize(if depth == 0 {
        2..6
    } else if depth == 3 {
        0..2
    } else {
        0..6
    }) {
        0 => format!("JSON_ARRAY({})", items(rng).join(", ")),
        1 => format!(
            "JSON_OBJECT({})",
            Vec::from_iter(
                items(rng).iter().zip(["zz", "é", "a\"b"]).map(|(item, name)| format!("'{name}', {item}"))
            )
            .join(", ")
        ),
        2 => number(rng),
        3 => (rng.i64(..) >> rng.u32(0..64)).to_string(),
        4 => rng
            .choice([
                "NULL",
                "TRUE",
                "18446744073709551615",
                "2e0",
                "-0.50",
                "DATE '2030-01-02'",
                "TIME '-1:02:03.4'",
                "TIMESTAMP '2030-01-02 03:04:05.6'",
                "REPEAT('long', 20000)",
            ])
            .unwrap()
            .into(),
        _ => rng.choice(["''", r"'a\\b\n\t/\Z'", "'缓🦀\"'"]).unwrap().into(),
    }
}

fn column(rng: &mut Rng) -> Column {
    fn of(kind: String, value: impl Fn(&mut Rng) -> String + 'static) -> Column {
        (kind, Box::new(value))
    }
    let (fraction, mut pick) = (rng.usize(0..=6), rng.fork());
    let mut one_of = |choices: &'static str| pick.choice(Vec::from_iter(choices.split(','))).unwrap();
    match rng.usize(0..16) {
        13 => of(one_of("FLOAT,DOUBLE,DOUBLE(12;3),FLOAT(7;1)").replace(';', ","), number),
        14 => of("JSON".into(), |rng| json(rng, 3)),
        15 => of(one_of("POINT,GEOMETRY").into(), |rng| format!("POINT({}, {})", number(rng), number(rng))),
        0 | 1 => of(
            format!(
                "{} {}",
                one_of("TINYINT,SMALLINT,MEDIUMINT,INT,BIGINT,INT(7)"),
                one_of(",UNSIGNED,ZEROFILL")
            ),
            |rng| format!("{}0{}", sign(rng), digits(rng, 20)),
        ),
        2 => {
            let precision = rng.usize(1..=65);
            let scale = rng.usize(0..=precision.min(30));
            of(format!("DECIMAL({precision},{scale}) {}", one_of(",,ZEROFILL")), move |rng| {
                format!("'{}0{}.{}'", sign(rng), digits(rng, precision - scale), digits(rng, scale))
            })
        }
        3 => of("DATE".into(), |rng| format!("'{}'", day(rng, 0..10_000))),
        4 => {
            of(format!("DATETIME({fraction})"), |rng| format!("'{} {}'", day(rng, 0..10_000), clock(rng, 24)))
        }
        5 => of(format!("TIMESTAMP({fraction}) NULL"), |rng| {
            format!("'{} {}'", day(rng, 1970..2038), clock(rng, 24))
        }),
        6 => of(format!("TIME({fraction})"), |rng| {
            let hours = if rng.bool() { 839 } else { 1 };
            format!("'{}{}'", sign(rng), clock(rng, hours))
        }),
        7 => of("YEAR".into(), |rng| rng.u32(1890..2160).to_string()),
        8 => of(format!("BIT({})", rng.u32(1..=64)), |rng| (rng.u64(..) >> rng.u32(0..64)).to_string()),
        9 => of(format!("{}('a','it''s','b\\\\c','é 缓','x\\ny')", one_of("ENUM,SET")), |rng| {
            rng.u32(0..32).to_string()
        }),
        10 => {
            of(one_of("BINARY(5),VARBINARY(9),VARBINARY(300),TINYBLOB,MEDIUMBLOB,LONGBLOB").into(), |rng| {
                format!(
                    "x'{}'",
                    (0..rng.usize(0..6))
                        .map(|_| rng.choice(["00", "20", "ff", "41"]).unwrap())
                        .collect::<String>()
                )
            })
        }
        _ => {
            let kind = one_of("CHAR(9),CHAR(200),VARCHAR(9),VARCHAR(300),TEXT");
            let charset = one_of(
                "utf8mb4,utf8mb3,latin1,latin2,cp1251,cp850,ascii,gbk,big5,sjis,euckr,ucs2,utf16,utf16le,utf32",
            );
            of(format!("{kind} CHARSET {charset}"), |rng| {
                format!(
                    "'{}'",
                    (0..rng.usize(0..6))
                        .map(|_| rng
                            .choice(["a", "Z", " ", "é", "€", "Ж", "中", "ｱ", "한", "🦀", "~", "\\\\"])
                            .unwrap())
                        .collect::<String>()
                )
            })
        }
    }
}

fn keys_are_spelled_as_select_prints_them(flavor: Flavor) -> Result<()> {
    let seed = std::env::var("SEED").map_or(Ok(1), |seed| seed.parse())?;
    let (mut rng, mut world) = (Rng::with_seed(seed), World::on(flavor, &[])?);
    // A zone with summer time, known to the server only as SYSTEM.
    world.mysql.time_zone = "AAA-5:30BBB,M3.2.0,M11.1.0";
    world.restart_mysql()?;
    let tables =
        Vec::from_iter((0..TABLES).map(|_| Vec::from_iter((0..rng.usize(1..20)).map(|_| column(&mut rng)))));
    let mut config = "delete.delay = \"1h\"\n".to_owned();
    for (table, columns) in tables.iter().enumerate() {
        let definitions =
            Vec::from_iter(columns.iter().enumerate().map(|(index, (kind, _))| format!("c{index} {kind}")));
        world.sql.run(&format!("CREATE TABLE r{table} ({})", definitions.join(", ")))?;
        let keys = Vec::from_iter((0..columns.len()).map(|index| format!("r{table}:{index}:{{c{index}}}")));
        config += &format!("[[rule]]\ntable = \"c.r{table}\"\nkeys = {keys:?}\n");
    }
    world.running(&config)?.stop()?;

    let mut keys = Vec::new();
    for (table, columns) in tables.iter().enumerate() {
        let mut value =
            |(_, value): &Column| if rng.usize(0..8) == 0 { "NULL".into() } else { value(&mut rng) };
        let rows = Vec::from_iter(
            (0..ROWS).map(|_| format!("({})", Vec::from_iter(columns.iter().map(&mut value)).join(", "))),
        );
        world.sql.run(&format!(
            "SET sql_mode = '', sql_log_bin = {}; INSERT IGNORE INTO r{table} VALUES {}",
            u8::from(table % 3 == 0),
            rows.join(", ")
        ))?;
        let mut rows = world.sql.rows::<mysql_async::Row>(&format!("SELECT * FROM r{table}"))?;
        // Two tables in three have their values read from an update's or a delete's event alone.
        if table % 3 > 0 {
            let assignments = Vec::from_iter(
                columns.iter().enumerate().map(|(index, column)| format!("c{index} = {}", value(column))),
            );
            let change = if table % 3 == 1 {
                format!("UPDATE IGNORE r{table} SET {}", assignments.join(", "))
            } else {
                format!("DELETE FROM r{table} LIMIT {ROWS}")
            };
            world.sql.run(&format!("SET sql_log_bin = 1; {change}"))?;
            rows.extend(world.sql.rows(&format!("SELECT * FROM r{table}"))?);
        }
        for row in rows {
            let values = row.unwrap().into_iter().map(mysql_async::from_value::<Option<Vec<u8>>>).enumerate();
            keys.extend(values.filter_map(|(index, value)| {
                Some([format!("r{table}:{index}:").into_bytes(), value?].concat())
            }));
        }
    }
    world.put(&keys)?;
    let mut daemon = world.daemon(&config)?;
    daemon.start()?;
    daemon.run("sync")?;
    let kind_of = |key: &String| {
        let numbers =
            Vec::from_iter(key[1..].split(':').take(2).map(|number| number.parse::<usize>().unwrap()));
        format!("{:?} of {}", key.chars().take(200).collect::<String>(), tables[numbers[0]][numbers[1]].0)
    };
    let missed = Vec::from_iter(world.cached(&keys)?.iter().map(kind_of));
    assert!(keys.len() > 2000 && missed.is_empty(), "SEED={seed} missed {missed:#?}");
    assert_eq!(daemon.metric("sweeps_total")?, 0.0, "SEED={seed}: {}", daemon.log());
    daemon.stop()?;
    values_are_what_select_gives(&mut world, &tables).map_err(|error| error.context(format!("SEED={seed}")))
}

/// However many keys share a statement, and whether they are numbers or text.
fn values_are_what_select_gives(world: &mut World, tables: &[Vec<Column>]) -> Result<()> {
    let (mut config, mut expected) = ("sweep.keys_per_second = 1000000\n".to_owned(), Vec::new());
    for (table, columns) in tables.iter().enumerate().filter(|(table, _)| table % 3 < 2) {
        let id = if table % 3 == 0 { "id" } else { "name" };
        world.sql.run(&format!(
            "ALTER TABLE r{table} ADD id INT AUTO_INCREMENT PRIMARY KEY, ADD name VARCHAR(9); \
             UPDATE r{table} SET name = id"
        ))?;
        config += &format!("[[rule]]\ntable = \"c.r{table}\"\nkeys = [\n");
        for (index, (kind, _)) in columns.iter().enumerate() {
            let (prefix, select) = (format!("v{table}:{index}"), format!("c{index} FROM c.r{table}"));
            config +=
                &format!("{{ key = '{prefix}:{{{id}}}', value = 'SELECT {select} WHERE {id} = :{id}' }},\n");
            let rows = world.sql.rows::<(u32, Option<Vec<u8>>)>(&format!("SELECT id, {select}"))?;
            expected.extend(rows.into_iter().map(|(id, value)| (format!("{prefix}:{id}"), value, kind)));
        }
        config += "]\n";
    }
    world.daemon(&config)?.run("warm")?;
    assert!(expected.len() > 1000);
    for (key, value, kind) in expected {
        let stored: Option<Vec<u8>> = redis::cmd("GET").arg(&key).query(&mut world.cache)?;
        anyhow::ensure!(stored == value, "{key} of {kind} is {stored:?}, and not {value:?}");
    }
    Ok(())
}

#[test]
fn keys_are_spelled_as_select_prints_them_on_mysql() -> Result<()> {
    keys_are_spelled_as_select_prints_them(Flavor::mysql())
}

#[test]
fn keys_are_spelled_as_select_prints_them_on_mariadb() -> Result<()> {
    keys_are_spelled_as_select_prints_them(Flavor::Mariadb)
}
