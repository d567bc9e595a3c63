//! The user's SQL: statements that must run once for each event, and two whose order matters.

use std::collections::HashMap;

use anyhow::Result;

use super::{Breach, Checker};
use crate::system::Database;
use crate::workload::{Event, Source};

pub const CONFIG: &str = "
    [[sources.counter.sql]]
    name = 'effect'
    stale = true
    params = ['event_id']
    statement = 'insert into public.effects values ($1)'

    [[sources.counter.sql]]
    name = 'grant'
    on = ['*.updated']
    stale = true
    params = ['record_id', 'event_id']
    statement = '''insert into public.grants values ($1, $2)
                   on conflict (customer) do update set event_id = excluded.event_id'''

    [[sources.counter.sql]]
    name = 'revoke'
    on = ['*.deleted']
    stale = true
    params = ['record_id']
    statement = 'delete from public.grants where customer = $1'

    [[sources.slow.sql]]
    name = 'effect'
    stale = true
    params = ['event_id']
    statement = 'insert into public.effects select $1::text from public.delay, pg_sleep(seconds)'
";

fn has_effect(event: &&Event) -> bool {
    matches!(event.source(), Source::Counter | Source::Slow)
}

fn grants_or_revokes(event: &&Event) -> bool {
    event.source() == Source::Counter
}

impl Checker {
    pub(super) fn judge_statements(&mut self, database: &Database) -> Result<()> {
        self.judge_grants(database.rows("select customer, event_id from grants")?);
        self.judge_effects(database.rows("select event_id from effects")?);
        Ok(())
    }

    /// A customer's last event on `.events` decides, even a stale one.
    pub(super) fn judge_grants(&mut self, rows: Vec<[String; 2]>) {
        const PLACE: &str = "grants";
        let mut granted: HashMap<_, _> = rows.into_iter().map(Into::into).collect();
        let last =
            self.order.iter().filter(grants_or_revokes).map(|event| (event.record_id(), event));
        for (customer, last) in last.collect::<HashMap<_, _>>() {
            let found: Option<String> = granted.remove(&customer);
            if found != (!last.deletes).then(|| last.id()) {
                let found = found.map_or("revoked".into(), |id| format!("granted by {id}"));
                let case = format_args!("{customer} {found}, though {} came last", last.id());
                self.findings.add(Breach::Wrong, PLACE, case);
            }
        }
        for id in granted.into_values() {
            self.findings.add(Breach::Wrong, PLACE, id + ", not on .events");
        }
    }

    pub(super) fn judge_effects(&mut self, rows: Vec<[String; 1]>) {
        const PLACE: &str = "the user's SQL";
        let mut runs = HashMap::<String, u32>::new();
        for [id] in rows {
            *runs.entry(id).or_default() += 1;
        }
        for id in self.order.iter().filter(has_effect).map(Event::id) {
            match runs.remove(&id) {
                None => self.findings.add(Breach::Lost, PLACE, id),
                Some(2..) => self.findings.add(Breach::Repeated, PLACE, id),
                Some(_) => {}
            }
        }
        for id in runs.into_keys() {
            self.findings.add(Breach::Wrong, PLACE, id + ", not on .events");
        }
    }
}
