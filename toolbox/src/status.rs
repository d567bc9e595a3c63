//! Each source's health.

use std::time::{Duration, Instant};

use anyhow::Result;
use hookgate_core::config::SourceConfig;
use hookgate_kafka::Topic;
pub use hookgate_store::queries::sources::{Activity, COUNT_LIMIT, Stall};
use hookgate_store::queries::waiting_rows::WaitingTotal;
use hookgate_store::queries::{sources, waiting_rows};
use serde::Serialize;

use crate::{Toolbox, backlog, names_of};

/// One source can fail the request for all of these.
const SOURCES_PER_REQUEST: usize = 100;
/// How long a failed request is split again and again, to find the sources that are to blame.
const SPLIT_FOR: Duration = Duration::from_secs(10);

#[derive(Serialize)]
pub struct Status {
    /// `None` if Kafka does not answer.
    pub consumers: Option<usize>,
    /// What needs an operator, apart from each source's own.
    pub problems: Vec<String>,
    pub sources: Vec<SourceStatus>,
}

#[derive(Serialize)]
pub struct SourceStatus {
    pub name: String,
    /// Deliveries that are not yet both stored and published.
    pub lag: Option<i64>,
    #[serde(flatten)]
    pub activity: Activity,
    pub waiting_rows: WaitingTotal,
    /// Why it has stopped until an operator acts: a gap, or a broken deployment.
    pub paused: Option<String>,
}

impl SourceStatus {
    fn new(name: &str, activity: Activity, waiting_rows: WaitingTotal) -> Self {
        let gap = activity.gap.as_ref().map(|gap| {
            format!(
                "Stopped at {gap}. To go on without those events: hookgate accept-gap --source {name}"
            )
        });
        let pause = activity.stalled.as_ref().filter(|stall| stall.is_pause());
        let paused = gap.or(pause.map(|pause| pause.reason.clone()));
        Self { name: name.into(), lag: None, activity, waiting_rows, paused }
    }

    /// Rows that wait are no fault: they are written once what they need has come.
    fn is_well(&self) -> bool {
        self.paused.is_none() && self.activity.stalled.is_none() && self.activity.dead_letters == 0
    }
}

impl Status {
    pub fn is_well(&self) -> bool {
        self.problems.is_empty() && self.sources.iter().all(SourceStatus::is_well)
    }
}

impl Toolbox {
    pub async fn status(&self, sources: &[&SourceConfig]) -> Result<Status> {
        let names = names_of(sources);
        let (activity, mut waiting) = tokio::try_join!(
            sources::activity(&self.db, &names),
            waiting_rows::totals(&self.db, &names)
        )?;
        let mut status = Status { consumers: None, problems: Vec::new(), sources: Vec::new() };
        for (name, activity) in names.into_iter().zip(activity) {
            let waiting = waiting.remove(name).unwrap_or_default();
            status.sources.push(SourceStatus::new(name, activity, waiting));
        }
        let members = self.reader.group_members(&self.kafka.prefix);
        status.consumers = members.as_ref().ok().map(Vec::len);
        if status.consumers == Some(0) {
            status.problems.push("No consumer is running.".into());
        }
        match members {
            Ok(_) => self.add_lags(sources, &mut status).await,
            Err(error) => status.problems.push(format!("Kafka does not answer: {error}")),
        }
        Ok(status)
    }

    async fn add_lags(&self, sources: &[&SourceConfig], status: &mut Status) {
        // One missing topic would fail the request for all of its neighbours.
        let topics: Vec<_> = sources.iter().map(|it| self.topics(it).name(Topic::Raw)).collect();
        let ids = self.reader.topic_ids(&topics).ok();
        let mut asked = Vec::new();
        for (index, source) in sources.iter().enumerate() {
            if ids.as_ref().is_some_and(|ids| ids[index].is_none()) {
                let problem = format!("{}: Kafka has no topic {}", source.name, topics[index]);
                status.problems.push(problem);
            } else {
                asked.push(index);
            }
        }
        let mut requests: Vec<_> = asked.chunks(SOURCES_PER_REQUEST).rev().collect();
        let began = Instant::now();
        while let Some(indexes) = requests.pop() {
            let group: Vec<_> = indexes.iter().map(|&index| sources[index]).collect();
            match self.backlog(&group).await {
                Ok(spans) => {
                    for (&index, spans) in indexes.iter().zip(spans.chunk_by(|a, b| a.0.0 == b.0.0))
                    {
                        status.sources[index].lag = Some(backlog::length(spans));
                    }
                }
                Err(_) if indexes.len() > 1 && began.elapsed() < SPLIT_FOR => {
                    requests.extend(indexes.chunks(indexes.len().div_ceil(2)).rev());
                }
                Err(error) => {
                    status.problems.push(format!("{}: {error:#}", names_of(&group).join(", ")))
                }
            }
        }
    }
}
