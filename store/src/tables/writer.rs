//! Writes rows in rounds. A row that is held back is tried again as soon as another gives the fact
//! that it awaits, and is listed as waiting if none does.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, Instant};

use hookgate_core::config::SourceConfig;

use super::Tables;
use super::cascades::Affected;
use super::knots::{self, Member, Way};
use super::table::{Change, Facts, Table};
use super::target::{Fate, RowKey, Target};
use super::waiting::{self, Waiting};
use crate::db::Db;
use crate::error::{Cause, Error, Refusal};

/// After this no further round starts. The rows that are left are listed as due.
const ROUNDS_TIME: Duration = Duration::from_millis(200);
/// Of one table. Only a cascade can make more rows pending.
const MAX_ROUND_ROWS: usize = 8192;
const MAX_KNOT_CANDIDATES: usize = 8192;

/// What a write leaves for its caller.
#[derive(Default)]
pub struct Written {
    /// Rows that Postgres refuses whatever other rows there are.
    pub refused: Vec<(Target, Refusal)>,
    /// For each table that took a live row, one such row.
    pub accepted: BTreeMap<usize, Target>,
    /// Facts that rows outside this write may await: pass them to `hurry` after the commit.
    pub given: Vec<String>,
    /// Postgres has held a row back for a reason that was not foreseen, so the tables may have changed.
    pub was_surprised: bool,
    /// Some rows are listed as due.
    pub has_more: bool,
}

pub(super) struct Writer<'a> {
    db: &'a Db,
    tables: &'a Tables,
    /// By table: the rows of the next round.
    pending: Vec<BTreeMap<RowKey, Fate>>,
    /// By table: each row that has been tried, with what it needs and gives if it is held back.
    tried: Vec<HashMap<RowKey, Option<Facts>>>,
    /// The rows that were held back in this write, by the first fact that they need.
    held_back: HashMap<String, Vec<Target>>,
    /// The rows come from the list of those that wait. They may be on it even though no table is
    /// related any more, and a trigger gets its chance to remove what seems to hold them back.
    is_retry: bool,
    /// How many more rows may be taken from the list of those that wait.
    may_wake: usize,
    written: Written,
}

impl<'a> Writer<'a> {
    pub fn new(db: &'a Db, tables: &'a Tables, may_wake: usize, is_retry: bool) -> Self {
        let count = tables.list.len();
        Self {
            db,
            tables,
            pending: vec![BTreeMap::new(); count],
            tried: std::iter::repeat_with(HashMap::new).take(count).collect(),
            held_back: HashMap::new(),
            is_retry,
            may_wake,
            written: Written::default(),
        }
    }

    pub fn add(&mut self, Target { table, key, fate }: Target) {
        self.pending[table].insert(key, fate);
    }

    /// Runs the rounds, and brings the list of waiting rows up to date. Returns the facts that the
    /// rows which are held back would give.
    pub async fn run(&mut self) -> Result<Vec<String>, Error> {
        let (tables, began) = (self.tables, Instant::now());
        // A child that moves to another parent must do so before its old one's delete can reach it.
        let mut puts_first = !tables.cascades.is_empty();
        while self.pending.iter().any(|rows| !rows.is_empty()) && began.elapsed() < ROUNDS_TIME {
            if std::mem::take(&mut puts_first) {
                for &index in &tables.parents_first {
                    self.write_pending(index, false).await?;
                }
            }
            // Deletes make room for other rows, and go from children to parents.
            for &index in tables.parents_first.iter().rev() {
                self.write_pending(index, true).await?;
            }
            for &index in &tables.parents_first {
                self.write_pending(index, false).await?;
            }
        }
        let mut withheld = Vec::new();
        for (index, table) in tables.list.iter().enumerate() {
            let pending = std::mem::take(&mut self.pending[index]);
            let mut tried = std::mem::take(&mut self.tried[index]);
            tried.retain(|key, _| !pending.contains_key(key));
            self.written.has_more |= !pending.is_empty();
            let held = tried.iter().filter_map(|(key, facts)| Some((key, facts.as_ref()?)));
            let held = held.map(|(key, facts)| (key, &facts.needs[..], &facts.gives[..]));
            let listed: Vec<_> =
                held.chain(pending.keys().map(|key| (key, &[][..], &[][..]))).collect();
            let done = tried.iter().filter(|(_, facts)| facts.is_none()).map(|(key, _)| key);
            let done: Vec<_> = done.filter(|_| self.is_retry || table.is_related()).collect();
            let name = (&table.source[..], &table.step);
            tokio::try_join!(biased; waiting::unlist(self.db, name, &done), waiting::list(self.db, name, &listed))?;
            withheld.extend(tried.into_values().flatten().flat_map(|facts| facts.gives));
        }
        self.held_back.clear();
        Ok(withheld)
    }

    pub fn finish(self) -> Written {
        self.written
    }

    /// Writes those of a table's pending rows that are to be deleted, or the others.
    async fn write_pending(&mut self, index: usize, deletes: bool) -> Result<(), Error> {
        let table = &self.tables.list[index];
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        let is_due =
            |_: &_, fate: &mut Fate| (table.change_for(*fate) == Some(Change::Delete)) == deletes;
        for (key, fate) in self.pending[index].extract_if(.., is_due).take(MAX_ROUND_ROWS) {
            let target = Target { table: index, key, fate };
            if table.config.tenant.is_none() && !target.key.tenant.is_empty() {
                self.tried[index].insert(target.key.clone(), None);
                self.written.refused.push((target, needs_a_tenant_column()));
            } else if let Some(change) = table.change_for(fate) {
                groups.entry((change, fate.overrules)).or_default().push(target);
            } else {
                self.tried[index].insert(target.key, None);
            }
        }
        for ((change, _), targets) in groups {
            let given = self.write_alike(table, change, targets).await?;
            self.wake(given).await?;
        }
        Ok(())
    }

    /// Halves whatever Postgres refuses, until the row at fault stands alone. Returns the facts
    /// that the written rows give.
    async fn write_alike(
        &mut self,
        table: &Table,
        change: Change,
        targets: Vec<Target>,
    ) -> Result<Vec<String>, Error> {
        let Self { db, tables, .. } = *self;
        let (mut parts, mut given) = (vec![targets], Vec::new());
        while let Some(mut part) = parts.pop() {
            let keys: Vec<_> = part.iter().map(|target| &target.key).collect();
            let writing = async {
                let affected = tables.cascades.affected(db, table, change, &keys).await?;
                Ok((table.write(db, change, part[0].fate.overrules, &keys).await?, affected))
            };
            let (mut facts, affected) = match db.attempt(writing).await? {
                Ok((facts, affected)) => {
                    (facts.into_iter().map(|facts| (facts.index, facts)).collect(), affected)
                }
                Err(_) if part.len() > 1 => {
                    parts.extend([part.split_off(part.len() / 2), part]);
                    continue;
                }
                Err(refusal) if refusal.cause == Cause::Obstacle => {
                    self.written.was_surprised = true;
                    let needs = vec![format!("a change to other rows: {}", refusal.message)];
                    (HashMap::from([(0, Facts { index: 0, needs, gives: Vec::new() })]), Vec::new())
                }
                Err(refusal) => {
                    let target = part.remove(0);
                    self.tried[target.table].insert(target.key.clone(), None);
                    self.written.refused.push((target, refusal));
                    continue;
                }
            };
            for (index, target) in part.into_iter().enumerate() {
                let mut facts = facts.remove(&index);
                if let Some(facts) = facts.as_mut().filter(|facts| !facts.needs.is_empty())
                    && self.is_retry
                    && table.relation.has_triggers
                    && db.attempt(table.insist(db, change, &target)).await?.is_ok()
                {
                    facts.needs.clear();
                }
                given.extend(self.note(target, change, facts));
            }
            self.try_again(affected).await?;
        }
        Ok(given)
    }

    /// Notes that a row was written or held back, and returns the facts that it has given.
    fn note(&mut self, target: Target, change: Change, facts: Option<Facts>) -> Vec<String> {
        let tried = &mut self.tried[target.table];
        match facts {
            Some(facts) if !facts.needs.is_empty() => {
                self.held_back.entry(facts.needs[0].clone()).or_default().push(target.clone());
                tried.insert(target.key, Some(facts));
                Vec::new()
            }
            facts => {
                if change == Change::Put {
                    self.written.accepted.entry(target.table).or_insert_with(|| target.clone());
                }
                tried.insert(target.key, None);
                facts.map(|facts| facts.gives).unwrap_or_default()
            }
        }
    }

    /// Puts the rows of this source in the next round, and lists those of other sources as due.
    async fn try_again(&mut self, rows: Vec<Affected>) -> Result<(), Error> {
        let mut others = BTreeMap::<_, BTreeSet<_>>::new();
        for Affected { source, step, key, fate } in rows {
            match self.tables.index_of(&source, &step) {
                Some(table) => self.add(Target { table, key, fate }),
                None => _ = others.entry((source, step)).or_default().insert(key),
            }
        }
        for ((source, step), keys) in &others {
            let due: Vec<_> = keys.iter().map(|key| (key, &[][..], &[][..])).collect();
            waiting::list(self.db, (source, step), &due).await?;
        }
        Ok(())
    }

    /// Puts the rows that await these facts in the next round.
    async fn wake(&mut self, given: Vec<String>) -> Result<(), Error> {
        if given.is_empty() {
            return Ok(());
        }
        for fact in &given {
            for target in self.held_back.remove(fact).unwrap_or_default() {
                if matches!(self.tried[target.table].get(&target.key), Some(Some(_))) {
                    self.add(target);
                }
            }
        }
        let mut listed = waiting::awaiting(self.db, &given, self.may_wake + 1).await?;
        if listed.len() > self.may_wake {
            listed.pop();
            self.written.given.extend(given);
            self.written.has_more = true;
        }
        self.may_wake -= listed.len();
        for Waiting { source, step, key, fate, mut needs, .. } in listed {
            match self.tables.index_of(&source, &step) {
                // The list does not know yet what this write has found out about the row.
                Some(table) if self.tried[table].contains_key(&key) => {}
                Some(table) => self.add(Target { table, key, fate }),
                None => self.written.given.extend(needs.drain(..).next()),
            }
        }
        Ok(())
    }

    /// Writes the knots among the rows that give or await these facts, which may reach into other
    /// sources. Call `run` before and after it.
    pub async fn untie_knots(
        &mut self,
        facts: &[String],
        all: &[SourceConfig],
    ) -> Result<(), Error> {
        let Self { db, tables, .. } = *self;
        let (mut others, mut opened) =
            (Vec::<Tables>::new(), BTreeSet::from([tables.source.clone()]));
        // Another source's rows are read again once its lock is held, since they may have changed.
        let (rows, knots) = loop {
            let rows = waiting::around(db, facts, MAX_KNOT_CANDIDATES).await?;
            let mut knots = knots::find(rows.iter().map(|row| (&row.needs[..], &row.gives[..])));
            knots.retain(|knot| knot.iter().any(|&index| rows[index].source == tables.source));
            let mut sources = knots.iter().flatten().map(|&index| &rows[index].source);
            let Some(name) = sources.find(|name| opened.insert((*name).clone())) else {
                break (rows, knots);
            };
            let Some(source) = all.iter().find(|source| source.name == *name) else { continue };
            match db.attempt(Tables::check(db, source, all)).await {
                Ok(Ok(other)) => {
                    other.lock(db, None).await?;
                    others.push(other);
                }
                // That source is paused, and its rows stay as they are.
                Ok(Err(_)) | Err(Error::Misfit(_)) => {}
                Err(error) => return Err(error),
            }
        };
        let owner =
            |row: &Waiting| [tables].into_iter().chain(&others).find(|t| t.source == row.source);
        let member = |&index: &usize| {
            let row @ Waiting { source, step, key, fate, needs, gives } = &rows[index];
            let owner = owner(row)?;
            let table = &owner.list[owner.index_of(source, step)?];
            let change = table.change_for(*fate).filter(|change| *change != Change::Flag)?;
            Some((owner, Member { table, change, key, needs, gives }))
        };
        let knots: Vec<Vec<_>> =
            knots.iter().filter_map(|k| k.iter().map(member).collect()).collect();

        let mut parts = Vec::from_iter((!knots.is_empty()).then_some(&knots[..]));
        let began = Instant::now();
        while let Some(part) = parts.pop() {
            let members: Vec<_> = part.iter().flatten().map(|(_, member)| member).collect();
            let untying = async |way| {
                let mut affected = Vec::new();
                for (owner, Member { table, change, key, .. }) in part.iter().flatten() {
                    affected.extend(owner.cascades.affected(db, table, *change, &[key]).await?);
                }
                knots::untie(db, &members, way).await.map(|()| affected)
            };
            let mut untied = db.attempt(untying(Way::StepAside)).await?;
            if untied.is_err() && members.iter().any(|member| member.table.can_reinsert()) {
                untied = db.attempt(untying(Way::Reinsert)).await?;
            }
            let Ok(affected) = untied else {
                if part.len() > 1 && began.elapsed() < ROUNDS_TIME * 5 {
                    parts.extend(<[_; 2]>::from(part.split_at(part.len() / 2)));
                }
                continue;
            };
            let mut by_table = BTreeMap::<_, Vec<_>>::new();
            for Member { table, key, .. } in &members {
                by_table.entry((&table.source[..], &table.step)).or_default().push(*key);
            }
            for (name, keys) in by_table {
                waiting::unlist(db, name, &keys).await?;
            }
            self.try_again(affected).await?;
            self.wake(members.iter().flat_map(|member| member.gives.to_vec()).collect()).await?;
            self.written.has_more = true;
        }
        Ok(())
    }
}

fn needs_a_tenant_column() -> Refusal {
    let message = "the record has a tenant. Set the table's `tenant` to a column, or to \"\" if IDs are unique across tenants";
    Refusal { code: "22000".into(), message: message.into(), cause: Cause::Data, is_raised: false }
}
