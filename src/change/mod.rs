//! The types that all layers share: changes, values, positions, and the work that they cause.

mod additions;
mod batch;
mod counted;
mod gtids;
mod keys;
mod name_part;
mod position;
mod row;
mod source;
mod sweep;
mod table;
mod target;
mod zone;

pub use additions::{Addition, Additions, BloomId};
pub use batch::{Batch, Job, Op, Progress, Round, Route, RuleId, STAMPS, Stale, Step, TemplateId, Xid};
pub use counted::{COUNTED_RULES, COUNTED_TARGETS, CountedTemplate};
pub use gtids::{Gtids, Origin};
pub use keys::{Keys, PackedKeys};
pub use name_part::NamePart;
pub use position::{LogEnd, LogFile, LogPoint, Position};
pub use row::{Change, ChangeKind, Row, Value};
pub use source::SourceState;
pub use sweep::{
    CascadeCheck, CascadeEffect, Cause, Ddl, Outline, Pattern, Reach, Removal, Sweep, TextHoles,
};
pub use table::{Column, ColumnKind, Length, TableName};
pub use target::{KindDescription, OptionDescription, Options, PartDescription, TargetKind};
pub use zone::Zone;
