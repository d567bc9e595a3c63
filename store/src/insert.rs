//! Inserts many rows, given as columns.

use std::pin::pin;

use bytes::{BufMut, Bytes, BytesMut};
use futures_util::SinkExt;
use hookgate_core::json::in_jsonb_order;
use tokio_postgres::types::{IsNull, Kind, ToSql, Type, to_sql_checked};

use crate::db::{ANSWER_TIMEOUT, Db, Param, within};
use crate::error::Error;

/// COPY costs two more round trips, and less for each row.
const COPY_FROM_ROWS: usize = 128;
const MAX_SORTED_BYTES: usize = 4 << 20;
const COPY_CHUNK_BYTES: usize = 128 << 10;
/// The signature of COPY's binary format, with no flags and no extension.
const COPY_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";

/// A column's name, its values, and their type as an array.
pub type Column<'a> = (&'static str, &'a dyn Values, Type);

pub trait Values: Sync {
    fn count(&self) -> usize;
    fn all(&self) -> &(dyn ToSql + Sync);
    fn at(&self, row: usize) -> &dyn ToSql;
}

impl<T: ToSql + Sync> Values for Vec<T> {
    fn count(&self) -> usize {
        self.len()
    }

    fn all(&self) -> &(dyn ToSql + Sync) {
        self
    }

    fn at(&self, row: usize) -> &dyn ToSql {
        &self[row]
    }
}

/// JSON text, for a jsonb column.
#[derive(Debug)]
pub struct Jsonb<T>(pub T);

impl<T: AsRef<str> + std::fmt::Debug> ToSql for Jsonb<T> {
    fn to_sql(
        &self,
        _: &Type,
        out: &mut BytesMut,
    ) -> Result<IsNull, Box<dyn std::error::Error + Sync + Send>> {
        const FORMAT_VERSION: u8 = 1;
        out.put_u8(FORMAT_VERSION);
        let json = self.0.as_ref();
        // Sorting saves Postgres time and costs a copy. Whether it is valid is for Postgres to say.
        let sorted = (json.len() <= MAX_SORTED_BYTES).then(|| in_jsonb_order(json).ok()).flatten();
        if json.len() > MAX_SORTED_BYTES {
            // With room for the other values, which would otherwise make the buffer move.
            out.reserve(json.len() + MAX_SORTED_BYTES);
        }
        out.put_slice(sorted.as_deref().unwrap_or(json.as_bytes()));
        Ok(IsNull::No)
    }

    fn accepts(sql_type: &Type) -> bool {
        *sql_type == Type::JSONB
    }

    to_sql_checked!();
}

impl Db {
    /// Returns how many rows were written. With no `on_conflict` clause it may use COPY, which
    /// takes several round trips and so is awaited alone.
    pub(crate) async fn insert(
        &self,
        table: &str,
        columns: &[Column<'_>],
        on_conflict: &str,
    ) -> Result<usize, Error> {
        let rows = columns[0].1.count();
        if rows == 0 {
            return Ok(0);
        }
        let names = columns.iter().map(|(name, ..)| *name).collect::<Vec<_>>().join(", ");
        if on_conflict.is_empty() && rows >= COPY_FROM_ROWS {
            let sql = format!("copy hookgate.{table} ({names}) from stdin (format binary)");
            return Ok(within(ANSWER_TIMEOUT, self.copy(&sql, columns, rows)).await? as usize);
        }
        // `unnest` in the select list streams; in `from` it would spill to a temporary file.
        let values: Vec<_> =
            (1..=columns.len()).map(|number| format!("unnest(${number})")).collect();
        let sql = format!(
            "insert into hookgate.{table} ({names}) select {} {on_conflict}",
            values.join(", ")
        );
        let params: Vec<Param<'_>> =
            columns.iter().map(|(_, values, array)| (values.all(), array.clone())).collect();
        Ok(self.execute(&sql, &params).await? as usize)
    }

    /// tokio-postgres's own writer sends every 4 KiB, which costs more than COPY saves.
    async fn copy(
        &self,
        sql: &str,
        columns: &[Column<'_>],
        rows: usize,
    ) -> Result<u64, tokio_postgres::Error> {
        let mut sink = pin!(self.client.copy_in::<_, Bytes>(sql).await?);
        let mut out = BytesMut::from(COPY_HEADER);
        for row in 0..rows {
            out.put_i16(columns.len() as i16);
            for (_, values, array) in columns {
                let Kind::Array(member) = array.kind() else {
                    unreachable!("a column's type is an array")
                };
                let start = out.len();
                out.put_i32(-1);
                if let IsNull::No =
                    values.at(row).to_sql_checked(member, &mut out).expect("the type is its own")
                {
                    let length = (out.len() - start - 4) as i32;
                    out[start..start + 4].copy_from_slice(&length.to_be_bytes());
                }
            }
            if out.len() >= COPY_CHUNK_BYTES {
                sink.send(out.split().freeze()).await?;
            }
        }
        out.put_i16(-1);
        sink.send(out.freeze()).await?;
        sink.finish().await
    }
}
