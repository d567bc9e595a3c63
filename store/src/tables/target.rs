//! A record whose row is to be written.

use hookgate_core::order::ERASED_EPOCH;
use hookgate_core::record::Record;
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use crate::db::{Param, column};
use crate::records::StoredRow;

/// The ID comes first, since it is what tells most keys apart.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RowKey {
    pub id: String,
    pub tenant: String,
    pub kind: String,
}

impl RowKey {
    pub fn of(Record { id, tenant, kind, .. }: &Record<'_>) -> Self {
        Self { id: id.to_string(), tenant: tenant.to_string(), kind: kind.to_string() }
    }

    pub(super) fn read(row: &Row) -> Self {
        Self { id: row.get("id"), tenant: row.get("tenant"), kind: row.get("kind") }
    }
}

/// Keys as the three arrays that statements take: tenants, kinds and IDs.
pub(super) struct Keys<'a>([Vec<&'a str>; 3]);

impl<'a> Keys<'a> {
    pub fn new(keys: impl IntoIterator<Item = &'a RowKey>) -> Self {
        let keys: Vec<_> = keys.into_iter().collect();
        let parts: [fn(&'a RowKey) -> &'a str; 3] = [|k| &k.tenant, |k| &k.kind, |k| &k.id];
        Self(parts.map(|part| column(&keys, |key| part(key))))
    }

    pub fn params(&self) -> [Param<'_>; 3] {
        self.0.each_ref().map(|part| (part as _, Type::TEXT_ARRAY))
    }
}

/// What a record's row is to become.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Fate {
    pub(super) state: State,
    /// The record's version was overruled, so the table's may be too high to go by.
    pub(super) overrules: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum State {
    Live,
    Deleted,
    /// Erased, or never a record at all. Its row goes even from a table that only flags deletes.
    Gone,
    /// A rebuild has yet to say whose it is, so the row stays as it is.
    Disowned,
}

impl Fate {
    fn new(is_deleted: bool, epoch: i64, version: i64) -> Self {
        let state = match (is_deleted, version == i64::MIN) {
            (false, false) => State::Live,
            (false, true) => State::Disowned,
            (true, false) if epoch != ERASED_EPOCH => State::Deleted,
            (true, _) => State::Gone,
        };
        Self { state, overrules: epoch > 0 }
    }

    pub fn of(stored: &StoredRow<'_>) -> Self {
        Self::new(stored.row.deleted, stored.epoch, stored.row.stamp.0)
    }

    /// From those columns of `hookgate.records`; they are null if the record is not there.
    pub(super) fn read(row: &Row) -> Self {
        match row.get::<_, Option<bool>>("deleted") {
            Some(is_deleted) => Self::new(is_deleted, row.get("epoch"), row.get("version")),
            None => Self { state: State::Disowned, overrules: false },
        }
    }
}

#[derive(Debug, Clone)]
pub struct Target {
    /// The index of the table among the source's.
    pub table: usize,
    pub key: RowKey,
    pub fate: Fate,
}
