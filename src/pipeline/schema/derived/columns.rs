//! A table's columns, as a derivation needs them.

use std::rc::Rc;

use crate::mysql::{ColumnType, TableSchema};
use crate::rules::{Domain, TypedColumn};

/// The columns of any of the tables, which are the shards of one. `None` if there is no table.
pub(super) fn of_tables(tables: &[&TableSchema]) -> Option<Rc<[TypedColumn]>> {
    let mut all = Vec::<TypedColumn>::new();
    for typed in tables.iter().flat_map(|table| (0..table.columns.len()).map(|place| typed(table, place))) {
        let Some(known) = all.iter_mut().find(|known| known.column.is_named(&typed.column.name)) else {
            all.push(typed);
            continue;
        };
        // Where shards differ, only what holds for all of them is relied on.
        known.domain.take_if(|domain| Some(&*domain) != typed.domain.as_ref());
        known.is_nullable &= typed.is_nullable;
        known.is_visible |= typed.is_visible;
        let (known, column) = (&mut known.column, typed.column);
        known.max_length.take_if(|length| Some(*length) != column.max_length);
        known.generated |= column.generated;
        known.zerofill |= column.zerofill;
        if known.kind != column.kind {
            known.kind = crate::change::ColumnKind::Free;
        }
    }
    (!tables.is_empty()).then(|| all.into())
}

fn typed(table: &TableSchema, place: usize) -> TypedColumn {
    let text_or_bytes = || table.collation(place).map_or(Domain::Bytes, |name| Domain::Text(name.to_owned()));
    let domain = match table.types[place] {
        ColumnType::Integer { .. } => Some(Domain::Integer),
        ColumnType::Year => Some(Domain::Year),
        ColumnType::Decimal { .. } => Some(Domain::Decimal),
        ColumnType::Bit => Some(Domain::Bits),
        ColumnType::Date => Some(Domain::Date),
        ColumnType::DateTime => Some(Domain::DateTime),
        ColumnType::Time => Some(Domain::Time),
        ColumnType::Uuid => Some(Domain::Uuid),
        ColumnType::Char | ColumnType::Binary(_) | ColumnType::Varying | ColumnType::Enum(_) => {
            Some(text_or_bytes())
        }
        // A TIMESTAMP is compared in the time zone of the reader's session.
        ColumnType::Timestamp
        | ColumnType::Float { .. }
        | ColumnType::Set(_)
        | ColumnType::Json
        | ColumnType::Other => None,
    };
    TypedColumn {
        column: table.columns[place].clone(),
        domain,
        is_nullable: table.definition.columns[place].nullable == Some(true),
        is_visible: !table.invisible.contains(&place),
    }
}
