//! Reads what Postgres holds of a batch's events and records.

use std::collections::{HashMap, HashSet};

use hookgate_store::{Db, Error, column, ledger, records};

use super::fold::{Ledger, RecordKey, Slot, key_of, needs_content};
use crate::delivery::{Delivery, LARGE_BYTES};
use crate::policy::Halt;

pub struct Loaded<'a> {
    /// As much of the batch as there was room to load the states for.
    pub batch: &'a [Delivery<'a>],
    pub ledger: Ledger<'a>,
    pub rows: HashMap<RecordKey<'a>, Slot<'a>>,
}

pub fn stored_key<'a>(delivery: &'a Delivery<'_>) -> records::Key<'a> {
    (&delivery.lane.source, delivery.envelope.record.as_ref().expect("it has a record"))
}

pub async fn load<'a>(db: &Db, batch: &'a [Delivery<'a>]) -> Result<Loaded<'a>, Halt> {
    let asked: Vec<_> = batch.iter().filter(|delivery| !delivery.known_duplicate).collect();
    let events =
        column(&asked, |delivery| (&delivery.lane.source[..], &*delivery.envelope.event_id));
    let mut keys = HashSet::with_capacity(asked.len());
    let distinct = asked.iter().filter_map(|&delivery| Some((key_of(delivery)?, delivery)));
    let distinct: Vec<_> = distinct.filter(|(key, _)| keys.insert(*key)).collect();
    let record_keys = column(&distinct, |(_, delivery)| stored_key(delivery));
    let (known, found) =
        tokio::try_join!(biased; ledger::find(db, &events), records::find(db, &record_keys))?;

    let mut ledger = Ledger::with_capacity(asked.len());
    for (index, position, outcome) in known {
        ledger.insert((asked[index].lane.source_index, events[index].1), (position, outcome));
    }
    let mut rows = HashMap::with_capacity(distinct.len());
    // The rows whose content is not asked for yet, each with whether it has patches.
    let mut unasked = HashMap::with_capacity(found.len());
    for records::Found { index, stored, has_patches } in found {
        rows.insert(distinct[index].0, Slot::new(stored, true));
        unasked.insert(distinct[index].0, has_patches);
    }

    let mut wanted = Vec::new();
    for (index, delivery) in batch.iter().enumerate().filter(|(_, d)| !d.known_duplicate) {
        let is_duplicate = || {
            let first = ledger.get(&(delivery.lane.source_index, &*delivery.envelope.event_id));
            first.is_some_and(|(first, _)| *first != delivery.position())
        };
        if let Some(key) = key_of(delivery)
            && let Some(&has_patches) = unasked.get(&key)
            && needs_content(delivery, &rows[&key].stored, has_patches)
            && !is_duplicate()
        {
            unasked.remove(&key);
            wanted.push((index, key));
        }
    }
    if wanted.is_empty() {
        return Ok(Loaded { batch, ledger, rows });
    }
    let keys = column(&wanted, |(index, _)| stored_key(&batch[*index]));
    let contents = records::contents(db, &keys, LARGE_BYTES, batch[0].is_large).await?;
    let end = wanted.get(contents.len()).map_or(batch.len(), |(index, _)| *index);
    for (content, (_, key)) in contents.into_iter().zip(wanted) {
        let slot = rows.get_mut(&key).expect("it was found");
        content.put_into(&mut slot.stored.row).map_err(Error::Misfit)?;
    }
    if end == 0 { Err(Halt::NeedsRoom) } else { Ok(Loaded { batch: &batch[..end], ledger, rows }) }
}
