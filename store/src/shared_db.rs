//! A connection that several tasks take turns on.

use tokio::sync::Mutex;

use crate::db::Db;
use crate::error::Error;
use crate::settings::Postgres;

/// It connects when first needed, and again after any failure.
pub struct SharedDb {
    postgres: Postgres,
    name: &'static str,
    db: Mutex<Option<Db>>,
}

impl SharedDb {
    pub fn new(postgres: &Postgres, name: &'static str) -> Self {
        Self { postgres: postgres.clone(), name, db: Mutex::default() }
    }

    pub async fn transaction<T>(
        &self,
        work: impl AsyncFnOnce(&Db) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut slot = self.db.lock().await;
        // Taken out, so that a task cancelled in mid-transaction closes it.
        let db = match slot.take() {
            Some(db) => db,
            None => self.postgres.connect(self.name).await?,
        };
        let value = db.transaction(work(&db)).await?;
        *slot = Some(db);
        Ok(value)
    }
}
