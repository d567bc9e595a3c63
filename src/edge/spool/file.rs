//! One spool file, which one process holds at a time.

use std::collections::BTreeSet;
use std::fs::{File, TryLockError};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use redb::{
    Database, DatabaseError, ReadableDatabase, ReadableTable, StorageError, TableDefinition,
};

/// Topic, partition, key, headers and body.
type Stored<'a> = (&'a str, i32, &'a str, Vec<(&'a str, &'a [u8])>, &'a [u8]);

const EVENTS: TableDefinition<u64, Stored<'static>> = TableDefinition::new("events_v1");
const CACHE_BYTES: usize = 8 << 20;

/// A message for a raw topic.
pub struct SpooledEvent {
    pub topic: String,
    pub partition: i32,
    pub key: String,
    pub headers: Vec<(String, Vec<u8>)>,
    pub body: Vec<u8>,
}

impl SpooledEvent {
    fn of((topic, partition, key, headers, body): Stored<'_>) -> Self {
        let headers =
            headers.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
        Self { topic: topic.into(), partition, key: key.into(), headers, body: body.into() }
    }

    fn stored(&self) -> Stored<'_> {
        let headers = self.headers.iter().map(|(name, value)| (&name[..], &value[..])).collect();
        (&self.topic, self.partition, &self.key, headers, &self.body)
    }

    pub fn bytes(&self) -> u64 {
        let headers: usize =
            self.headers.iter().map(|(name, value)| name.len() + value.len()).sum();
        (self.topic.len() + self.key.len() + headers + self.body.len()) as u64
    }
}

pub struct SpoolFile {
    path: PathBuf,
    _lock: File,
    /// Closed after an error, since redb must then be opened again.
    database: Option<Database>,
    next_id: u64,
    /// In Kafka, but still in the file: on a full disk even a removal fails.
    sent: BTreeSet<u64>,
    /// Of the entries not yet in Kafka.
    pub count: u64,
    pub bytes: u64,
}

impl SpoolFile {
    /// `None` if another process holds it. It counts no entries until `load`.
    pub fn claim(path: &Path) -> Result<Option<Self>> {
        let lock = File::create(path.with_extension("lock"))?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => return Ok(None),
            locked => locked?,
        }
        Ok(Some(Self {
            path: path.into(),
            _lock: lock,
            database: None,
            next_id: 0,
            sent: BTreeSet::new(),
            count: 0,
            bytes: 0,
        }))
    }

    /// Opens the file, if there is one and it is not open.
    pub fn load(&mut self) -> Result<()> {
        if self.database.is_none() && self.path.try_exists()? {
            let opened = self.with_database(|_| Ok(()));
            opened.with_context(|| format!("cannot open {}", self.path.display()))?;
        }
        Ok(())
    }

    /// redb can never open a file whose creation was cut short, as by a full disk.
    fn create(&self) -> Result<()> {
        let partial = self.path.with_extension("partial");
        File::create(&partial)?;
        drop(Database::create(&partial)?);
        Ok(std::fs::rename(partial, &self.path)?)
    }

    fn open(&mut self) -> Result<Database> {
        if !self.path.try_exists()? {
            self.create()?;
        }
        let database = Database::builder().set_cache_size(CACHE_BYTES).open(&self.path)?;
        // A new file's name must be as durable as what is written to it.
        File::open(self.path.parent().unwrap_or(Path::new(".")))?.sync_all()?;
        let (mut count, mut bytes) = (0, 0);
        visit(&database, 0, |id, entry| {
            self.next_id = self.next_id.max(id + 1);
            if !self.sent.contains(&id) {
                (count, bytes) = (count + 1, bytes + entry.bytes());
            }
            true
        })?;
        (self.count, self.bytes) = (count, bytes);
        Ok(database)
    }

    fn with_database<T>(&mut self, work: impl FnOnce(Held<'_>) -> Result<T>) -> Result<T> {
        let database = match self.database.take() {
            Some(database) => database,
            None => self.open()?,
        };
        let result =
            work(Held { database: &database, next_id: &mut self.next_id, sent: &self.sent })?;
        self.database = Some(database);
        Ok(result)
    }

    /// Returns once they are fsynced.
    pub fn append(&mut self, entries: &[SpooledEvent]) -> Result<()> {
        self.with_database(|held| {
            let transaction = held.database.begin_write()?;
            let mut table = transaction.open_table(EVENTS)?;
            for entry in entries {
                table.insert(*held.next_id, entry.stored())?;
                *held.next_id += 1;
            }
            drop(table);
            Ok(transaction.commit()?)
        })?;
        self.count += entries.len() as u64;
        self.bytes += entries.iter().map(SpooledEvent::bytes).sum::<u64>();
        Ok(())
    }

    /// The unsent entries from `first_id` on, up to about `max_bytes`.
    pub fn read(&mut self, first_id: u64, max_bytes: u64) -> Result<Vec<(u64, SpooledEvent)>> {
        self.with_database(|held| {
            let (mut entries, mut bytes) = (Vec::new(), 0);
            visit(held.database, first_id, |id, entry| {
                if !held.sent.contains(&id) {
                    bytes += entry.bytes();
                    entries.push((id, entry));
                }
                bytes < max_bytes
            })?;
            Ok(entries)
        })
    }

    /// Forgets entries that Kafka has confirmed.
    pub fn remove(&mut self, confirmed: &[(u64, SpooledEvent)]) -> Result<()> {
        self.sent.extend(confirmed.iter().map(|(id, _)| id));
        self.count -= confirmed.len() as u64;
        self.bytes -= confirmed.iter().map(|(_, entry)| entry.bytes()).sum::<u64>();
        if self.count == 0 {
            // This needs no free space, and gives all of it back.
            self.database = None;
            if self.path.try_exists()? {
                std::fs::remove_file(&self.path)?;
            }
        } else {
            self.with_database(|held| {
                let transaction = held.database.begin_write()?;
                let mut table = transaction.open_table(EVENTS)?;
                held.sent.iter().try_for_each(|id| table.remove(id).map(drop))?;
                drop(table);
                Ok(transaction.commit()?)
            })?;
        }
        self.sent.clear();
        Ok(())
    }
}

/// Whether a file did not open only because its repair found no room.
pub fn lacks_space(error: &anyhow::Error) -> bool {
    use ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
    let Some(DatabaseError::Storage(StorageError::Io(cause))) = error.downcast_ref() else {
        return false;
    };
    matches!(cause.kind(), StorageFull | QuotaExceeded | FileTooLarge)
}

struct Held<'a> {
    database: &'a Database,
    next_id: &'a mut u64,
    sent: &'a BTreeSet<u64>,
}

/// Calls `next` with each entry from `first_id` on, while it returns true.
fn visit(
    database: &Database,
    first_id: u64,
    mut next: impl FnMut(u64, SpooledEvent) -> bool,
) -> Result<()> {
    let table = match database.begin_read()?.open_table(EVENTS) {
        Err(redb::TableError::TableDoesNotExist(_)) => return Ok(()),
        table => table?,
    };
    for item in table.range(first_id..)? {
        let (id, stored) = item?;
        if !next(id.value(), SpooledEvent::of(stored.value())) {
            break;
        }
    }
    Ok(())
}
