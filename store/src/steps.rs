//! A source's tables and statements, checked against the database.

use std::time::Duration;

use hookgate_core::config::SourceConfig;
use tokio_postgres::types::Type;

use crate::db::Db;
use crate::error::Error;
use crate::statements::{Prepared, Statement};
use crate::tables::Tables;

pub struct Steps {
    pub tables: Tables,
    pub statements: Vec<Statement>,
    has_deferrable: bool,
}

impl Steps {
    /// Within a transaction. Fails with a message for the operator if a step does not fit the
    /// database. `all` are the config's sources, whose tables may be related to those of `source`.
    pub async fn check(
        db: &Db,
        source: &SourceConfig,
        all: &[SourceConfig],
    ) -> Result<Self, Error> {
        let tables = Tables::check(db, source, all).await?;
        let mut statements = Vec::new();
        for config in &source.work.sql {
            statements.push(Statement::check(db, config).await?);
        }
        let deferrable = "select from pg_constraint where condeferrable limit 1";
        let has_deferrable = !statements.is_empty() && !db.query(deferrable, &[]).await?.is_empty();
        Ok(Self { tables, statements, has_deferrable })
    }

    /// The same, in a transaction of its own.
    pub async fn check_alone(
        db: &Db,
        source: &SourceConfig,
        all: &[SourceConfig],
    ) -> Result<(), Error> {
        db.transaction(Self::check(db, source, all)).await.map(drop)
    }

    /// `lock_timeout` is that of the running transaction.
    pub async fn prepare<'a>(
        &'a self,
        db: &'a Db,
        lock_timeout: Duration,
    ) -> Result<Prepared<'a>, Error> {
        Prepared::new(db, &self.statements, lock_timeout, self.has_deferrable).await
    }

    /// A number that rises whenever this transaction reads or writes `hookgate.records` or a table
    /// of the source. `None` if the server keeps no such counts.
    pub async fn row_accesses(&self, db: &Db) -> Result<Option<i64>, Error> {
        let sql = "with heaps (oid) as (
                       select unnest($1 || 'hookgate.records'::regclass::oid)
                       union select relid from unnest($1) root, pg_partition_tree(root)
                   )
                   select sum(pg_stat_get_xact_numscans(oid) + pg_stat_get_xact_tuples_inserted(oid)
                              + pg_stat_get_xact_tuples_updated(oid) + pg_stat_get_xact_tuples_deleted(oid))::bigint
                   from (table heaps union all select indexrelid from pg_index, heaps where indrelid = heaps.oid) relations
                   where current_setting('track_counts')::boolean";
        Ok(db.query(sql, &[(&self.tables.relations(), Type::OID_ARRAY)]).await?[0].get(0))
    }
}
