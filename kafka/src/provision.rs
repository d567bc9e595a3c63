//! Creates missing topics, and refuses existing ones that would break a promise.

use std::time::{Duration, Instant};

use rdkafka::admin::{
    AdminClient, AdminOptions, ConfigResource, NewPartitions, NewTopic, ResourceSpecifier,
    TopicReplication,
};
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::metadata::{Metadata, MetadataTopic};

use crate::diagnosis::diagnose;
use crate::{Kafka, Logged, NEW_PARTITIONS, PartitionCounts, SetupError, Spreads, Topic, Topics};

const REACH_TIMEOUT: Duration = Duration::from_secs(3);
const ADMIN_TIMEOUT: Duration = Duration::from_secs(30);
pub const REPLICAS: usize = 3;
pub const MIN_IN_SYNC: usize = 2;

/// Safe to run from several processes at once. It blocks its thread while it fetches metadata.
pub async fn ensure_topics(kafka: &Kafka) -> Result<Spreads, SetupError> {
    let cluster = Cluster::new(kafka, false)?;
    let mut metadata = cluster.metadata()?;
    cluster.check_broker(&metadata).await?;
    let deadline = Instant::now() + ADMIN_TIMEOUT;
    while cluster.add_missing(&metadata).await? {
        if Instant::now() > deadline {
            return Err(SetupError::Unavailable("new topics did not appear in time".into()));
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
        metadata = cluster.metadata()?;
    }
    cluster.check_topics(&metadata).await?;
    Ok(Spreads::new(kafka, &PartitionCounts::new(&metadata)))
}

/// Judges as `ensure_topics` does, and changes nothing. Returns the topics that it would create.
pub async fn inspect_topics(kafka: &Kafka) -> Result<Vec<&str>, SetupError> {
    let cluster = Cluster::new(kafka, true)?;
    let metadata = cluster.metadata()?;
    cluster.check_broker(&metadata).await?;
    cluster.add_missing(&metadata).await?;
    cluster.check_topics(&metadata).await?;
    let names = cluster.wanted().map(|(topics, topic)| topics.name(topic));
    Ok(names.filter(|name| find(&metadata, name).is_none()).collect())
}

struct Cluster<'a> {
    kafka: &'a Kafka,
    admin: AdminClient<Logged>,
    options: AdminOptions,
}

impl<'a> Cluster<'a> {
    fn new(kafka: &'a Kafka, is_dry_run: bool) -> Result<Self, SetupError> {
        let options = AdminOptions::new()
            .request_timeout(Some(ADMIN_TIMEOUT))
            .operation_timeout(Some(ADMIN_TIMEOUT))
            .validate_only(is_dry_run);
        Ok(Self { kafka, admin: kafka.admin().create_with_context(Logged(()))?, options })
    }

    fn metadata(&self) -> Result<Metadata, SetupError> {
        let metadata = self.admin.inner().fetch_metadata(None, REACH_TIMEOUT);
        metadata.map_err(|error| diagnose(self.kafka).unwrap_or_else(|| error.into()))
    }

    fn wanted(&self) -> impl Iterator<Item = (&'a Topics, Topic)> + use<'a> {
        self.kafka.topics.iter().flat_map(|topics| Topic::ALL.map(|topic| (topics, topic)))
    }

    /// Returns whether anything was missing.
    async fn add_missing(&self, metadata: &Metadata) -> Result<bool, SetupError> {
        let replicated = metadata.brokers().len() >= REPLICAS;
        let min_in_sync = MIN_IN_SYNC.to_string();
        let settings: Vec<_> =
            self.wanted().map(|(topics, topic)| topics.settings(topic)).collect();
        let (mut new_topics, mut new_partitions) = (Vec::new(), Vec::new());
        let counts = PartitionCounts::new(metadata);
        for ((topics, topic), settings) in self.wanted().zip(&settings) {
            let name = topics.name(topic);
            let spread = counts.spread(topics).unwrap_or(NEW_PARTITIONS);
            if let Some(partitions) = counts.of(topics, Topic::Raw).filter(|count| *count < spread)
            {
                return Err(SetupError::Refused(format!(
                    "topic {name} has {partitions} partitions, and its source needs {spread}. Set \
                     sources.{}.partitions = {partitions}, or add partitions to the topic \
                     yourself, which moves records between partitions",
                    topics.source
                )));
            }
            let partitions = counts.lanes(topics).unwrap_or(spread);
            match counts.of(topics, topic) {
                None => {
                    // -1 is the cluster's default, which is right even while a broker is down.
                    let replicas = if replicated { REPLICAS as i32 } else { -1 };
                    let mut new =
                        NewTopic::new(name, partitions, TopicReplication::Fixed(replicas));
                    new.config.extend(settings.iter().map(|(key, value)| (*key, &value[..])));
                    new.config
                        .extend(replicated.then_some(("min.insync.replicas", &min_in_sync[..])));
                    new_topics.push(new);
                }
                Some(count) if count < partitions && topic != Topic::Raw => {
                    new_partitions.push(NewPartitions::new(name, partitions as usize));
                }
                Some(_) => {}
            }
        }
        let mut results = Vec::new();
        if !new_topics.is_empty() {
            results.extend(self.admin.create_topics(&new_topics, &self.options).await?);
        }
        if !new_partitions.is_empty() {
            results.extend(self.admin.create_partitions(&new_partitions, &self.options).await?);
        }
        for (name, code) in results.iter().filter_map(|result| result.as_ref().err()) {
            self.judge_creation(name, *code)?;
        }
        Ok(!results.is_empty())
    }

    fn judge_creation(&self, name: &str, code: Code) -> Result<(), SetupError> {
        let failed = format!("cannot create topic {name}: {code}");
        match code {
            // Another copy was faster.
            Code::TopicAlreadyExists | Code::InvalidPartitions => Ok(()),
            Code::TopicAuthorizationFailed | Code::ClusterAuthorizationFailed => {
                Err(SetupError::Refused(format!(
                    "{failed}. It is missing, or this user may not see it. Run `hookgate migrate` \
                     as a user who may, and grant what `hookgate migrate --print acls` lists"
                )))
            }
            Code::PolicyViolation | Code::InvalidConfig | Code::InvalidTopic => {
                let wanted = self.wanted().find(|(topics, topic)| topics.name(*topic) == name);
                let (topics, topic) = wanted.expect("only wanted topics are created");
                Err(SetupError::Refused(format!(
                    "{failed}. It was asked for with {:?}; if the cluster limits the size of \
                     messages, lower sources.{}.max_body from {}",
                    topics.settings(topic),
                    topics.source,
                    topics.max_body
                )))
            }
            _ => Err(SetupError::Unavailable(failed)),
        }
    }

    async fn check_broker(&self, metadata: &Metadata) -> Result<(), SetupError> {
        let broker = [ResourceSpecifier::Broker(metadata.orig_broker_id())];
        let options = AdminOptions::new().request_timeout(Some(REACH_TIMEOUT));
        // Managed clusters often hide their brokers' settings.
        let described = self.admin.describe_configs(&broker, &options).await.unwrap_or_default();
        for (config, topics) in described
            .iter()
            .flatten()
            .flat_map(|config| self.kafka.topics.iter().map(move |topics| (config, topics)))
        {
            check_fit("the broker", config, "socket.request.max.bytes", topics)?;
        }
        Ok(())
    }

    async fn check_topics(&self, metadata: &Metadata) -> Result<(), SetupError> {
        let existing = || {
            self.wanted().filter(|(topics, topic)| find(metadata, topics.name(*topic)).is_some())
        };
        let names = existing().map(|(topics, topic)| ResourceSpecifier::Topic(topics.name(topic)));
        let names: Vec<_> = names.collect();
        if names.is_empty() {
            return Ok(());
        }
        let options = AdminOptions::new().request_timeout(Some(ADMIN_TIMEOUT));
        let described = self.admin.describe_configs(&names, &options).await?;
        for ((topics, topic), config) in existing().zip(described) {
            let name = topics.name(topic);
            let config =
                config.ok().filter(|config| !config.entries.is_empty()).ok_or_else(|| {
                    let cause = "is it new, or does this user lack DescribeConfigs on it?";
                    SetupError::Unavailable(format!(
                        "cannot read the settings of topic {name}: {cause}"
                    ))
                })?;
            check_cleanup(name, topic, &config)?;
            if topic != Topic::Seen {
                check_fit(&format!("topic {name}"), &config, "max.message.bytes", topics)?;
            }
            if metadata.brokers().len() >= REPLICAS && !self.kafka.accept_weak_replication {
                check_replication(name, metadata, &config)?;
            }
        }
        Ok(())
    }
}

fn find<'a>(metadata: &'a Metadata, name: &str) -> Option<&'a MetadataTopic> {
    metadata.topics().iter().find(|topic| topic.name() == name && !topic.partitions().is_empty())
}

fn value<'a>(config: &'a ConfigResource, key: &str) -> Option<&'a str> {
    config.get(key)?.value.as_deref()
}

fn number(config: &ConfigResource, key: &str) -> Option<usize> {
    value(config, key)?.parse().ok()
}

fn check_fit(
    holder: &str,
    config: &ConfigResource,
    key: &str,
    topics: &Topics,
) -> Result<(), SetupError> {
    let needed = topics.max_message_bytes();
    match number(config, key) {
        Some(limit) if limit < needed => Err(SetupError::Refused(format!(
            "{holder} takes messages of up to {limit} bytes, but bodies of {} bytes need {needed} \
             with their headers. Raise its {key}, or lower sources.{}.max_body",
            topics.max_body, topics.source
        ))),
        _ => Ok(()),
    }
}

fn check_cleanup(name: &str, topic: Topic, config: &ConfigResource) -> Result<(), SetupError> {
    let policy = value(config, "cleanup.policy").unwrap_or_default();
    let loses = match topic {
        Topic::Raw | Topic::Events => policy.contains("compact"),
        Topic::Records => policy.contains("delete"),
        Topic::Seen => false,
    };
    if loses {
        return Err(SetupError::Refused(format!(
            "topic {name} has cleanup.policy={policy}, which would lose data. Set it to {}",
            topic.cleanup_policy()
        )));
    }
    Ok(())
}

fn check_replication(
    name: &str,
    metadata: &Metadata,
    config: &ConfigResource,
) -> Result<(), SetupError> {
    let partitions = find(metadata, name).map_or(&[][..], MetadataTopic::partitions);
    let replicas = partitions.iter().map(|partition| partition.replicas().len()).min().unwrap_or(0);
    let in_sync = number(config, "min.insync.replicas").unwrap_or(1);
    if replicas < REPLICAS || in_sync < MIN_IN_SYNC {
        return Err(SetupError::Refused(format!(
            "topic {name} has {replicas} replicas and min.insync.replicas={in_sync}, so losing a \
             broker can lose acknowledged events. Give it {REPLICAS} and {MIN_IN_SYNC}, or set \
             kafka.accept_weak_replication = true"
        )));
    }
    Ok(())
}
