//! A table map event: how the values in the rows that follow are stored.

use super::cursor::Cursor;
use crate::change::TableName;
use crate::mysql::schema::ColumnType;

/// How a column's values are stored in row events. Unless noted, the number is their size in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StorageFormat {
    Integer(usize),
    Year,
    Decimal {
        precision: usize,
        scale: usize,
    },
    Float(usize),
    Date,
    /// For the temporal types, the number is that of fractional digits.
    DateTime(usize),
    Timestamp(usize),
    Time(usize),
    /// MariaDB's formats from before 10.1. The log does not give their fractional digits.
    OldDateTime(usize),
    OldTimestamp(usize),
    OldTime(usize),
    Enum(usize),
    Set(usize),
    Bit(usize),
    /// From here on, a value starts with its length, and the number is how many bytes that length takes.
    Char(usize),
    Varying(usize),
    Json(usize),
    /// Can be skipped, but not printed.
    Opaque(usize),
}

/// How to tell where a stored value ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Size {
    Fixed(usize),
    /// The value starts with its length, which takes this many bytes.
    Prefixed(usize),
}

/// The event that names a table and gives its columns, before the rows that belong to it.
#[derive(Clone)]
pub struct TableMap {
    pub name: TableName,
    /// `None` if a column's type is unknown, since the columns behind it can't be found.
    pub columns: Option<Vec<StorageFormat>>,
    /// The names of the columns, which are logged only under `binlog_row_metadata = FULL`.
    pub names: Option<Vec<String>>,
}

/// Reads the id with which both row events and table maps start.
pub fn table_id(data: &[u8]) -> Option<u64> {
    Cursor(data).number(6)
}

impl TableMap {
    pub fn parse(data: &[u8]) -> Option<Self> {
        let mut data = Cursor(data);
        data.take(8)?;
        let mut name = || {
            let name = String::from_utf8_lossy(data.prefixed(1)?);
            data.byte().map(|_nul| name)
        };
        let name = TableName::new(name()?, name()?);
        let (codes, mut metadata) = (data.counted()?, Cursor(data.counted()?));
        Some(Self {
            name,
            columns: codes.iter().map(|&code| StorageFormat::parse(code, &mut metadata)).collect(),
            names: column_names(data, codes.len()),
        })
    }
}

/// `data` has a bit for each column that may be NULL, then fields, each a type, a length and a value.
fn column_names(mut data: Cursor, count: usize) -> Option<Vec<String>> {
    const NAMES: u8 = 4;
    data.take(count.div_ceil(8))?;
    let mut names = loop {
        let (kind, value) = (data.byte()?, data.counted()?);
        if kind == NAMES {
            break Cursor(value);
        }
    };
    (0..count).map(|_| Some(String::from_utf8_lossy(names.counted()?).into_owned())).collect()
}

impl StorageFormat {
    fn parse(code: u8, metadata: &mut Cursor) -> Option<Self> {
        let mut byte = || metadata.byte().map(usize::from);
        let prefix_for = |longest: usize| if longest < 256 { 1 } else { 2 };
        let digits = |digits: usize| (digits <= 6).then_some(digits);
        let prefix = |bytes: usize| (1..=4).contains(&bytes).then_some(bytes);
        Some(match code {
            1 => Self::Integer(1),
            2 => Self::Integer(2),
            9 => Self::Integer(3),
            3 => Self::Integer(4),
            8 => Self::Integer(8),
            4 | 5 => Self::Float(byte().filter(|bytes| [4, 8].contains(bytes))?),
            13 => Self::Year,
            10 | 14 => Self::Date,
            7 => Self::OldTimestamp(0),
            11 => Self::OldTime(0),
            12 => Self::OldDateTime(0),
            17 => Self::Timestamp(digits(byte()?)?),
            18 => Self::DateTime(digits(byte()?)?),
            19 => Self::Time(digits(byte()?)?),
            15 => Self::Varying(prefix_for(byte()? | byte()? << 8)),
            16 => Self::Bit(byte()?.div_ceil(8) + byte()?),
            245 => Self::Json(prefix(byte()?)?),
            252 | 255 => Self::Varying(prefix(byte()?)?),
            246 => match (byte()?, byte()?) {
                (precision @ 1..=65, scale) if scale <= precision => Self::Decimal { precision, scale },
                _ => return None,
            },
            254 => match (byte()?, byte()?) {
                (247, bytes @ 1..=2) => Self::Enum(bytes),
                (248, bytes @ 1..=8) => Self::Set(bytes),
                // Two bits of the type's code, inverted, are the high bits of the length.
                (code, low) if code | 0x30 == 254 => Self::Char(prefix_for((code & 0x30 ^ 0x30) << 4 | low)),
                _ => return None,
            },
            // MySQL's vector, and MariaDB's compressed blob and varchar.
            242 | 140 => Self::Opaque(prefix(byte()?)?),
            141 => Self::Opaque(prefix_for(byte()? | byte()? << 8)),
            // The hidden column of a multi-valued index: its element's type and metadata, then JSON.
            20 => {
                let element = byte()?;
                metadata.take(match element {
                    15 => 3,
                    246 => 2,
                    17..=19 => 1,
                    _ => 0,
                })?;
                Self::Opaque(4)
            }
            _ => return None,
        })
    }

    /// Fills in the fractional digits from the definition, for the formats whose table map lacks them.
    pub fn with_digits(self, digits: u64) -> Self {
        let digits = digits.min(6) as usize;
        match self {
            Self::OldDateTime(_) => Self::OldDateTime(digits),
            Self::OldTimestamp(_) => Self::OldTimestamp(digits),
            Self::OldTime(_) => Self::OldTime(digits),
            other => other,
        }
    }

    pub fn size(self) -> Size {
        match self {
            Self::Integer(bytes)
            | Self::Float(bytes)
            | Self::Enum(bytes)
            | Self::Set(bytes)
            | Self::Bit(bytes) => Size::Fixed(bytes),
            Self::Year => Size::Fixed(1),
            Self::Date => Size::Fixed(3),
            Self::Time(digits) => Size::Fixed(3 + digits.div_ceil(2)),
            Self::OldTime(digits) => Size::Fixed([3, 4, 4, 5, 5, 5, 6][digits]),
            Self::OldDateTime(digits) => Size::Fixed([8, 6, 6, 7, 7, 7, 8][digits]),
            Self::Timestamp(digits) | Self::OldTimestamp(digits) => Size::Fixed(4 + digits.div_ceil(2)),
            Self::DateTime(digits) => Size::Fixed(5 + digits.div_ceil(2)),
            Self::Decimal { precision, scale } => {
                Size::Fixed(decimal_bytes(precision - scale) + decimal_bytes(scale))
            }
            Self::Char(prefix) | Self::Varying(prefix) | Self::Json(prefix) | Self::Opaque(prefix) => {
                Size::Prefixed(prefix)
            }
        }
    }

    /// Whether a column of the declared type is stored like this, or was before it was widened.
    pub fn fits(self, declared: &ColumnType) -> bool {
        use ColumnType as Declared;
        match (self, declared) {
            (Self::Integer(stored), Declared::Integer { bytes, .. }) => stored <= *bytes,
            pair => matches!(
                pair,
                (Self::Year, Declared::Year)
                    | (Self::Decimal { .. }, Declared::Decimal { .. })
                    | (Self::Float(_), Declared::Float { .. })
                    | (Self::Date, Declared::Date)
                    | (Self::DateTime(_) | Self::OldDateTime(_), Declared::DateTime)
                    | (Self::Timestamp(_) | Self::OldTimestamp(_), Declared::Timestamp)
                    | (Self::Time(_) | Self::OldTime(_), Declared::Time)
                    | (Self::Enum(_), Declared::Enum(_))
                    | (Self::Set(_), Declared::Set(_))
                    | (Self::Bit(_), Declared::Bit)
                    | (Self::Char(_), Declared::Char | Declared::Binary(_) | Declared::Uuid)
                    | (Self::Varying(_) | Self::Opaque(_), Declared::Varying)
                    | (Self::Json(_), Declared::Json)
                    | (_, Declared::Other)
            ),
        }
    }
}

/// Nine digits take four bytes, and fewer take as few as hold them.
pub fn decimal_bytes(digits: usize) -> usize {
    digits / 9 * 4 + [0, 1, 1, 2, 2, 3, 3, 4, 4][digits % 9]
}
