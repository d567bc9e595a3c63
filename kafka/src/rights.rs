//! What each role must be allowed to do. Printing ACLs and checking them share this one list.

use std::fmt;
use std::time::Duration;

use rdkafka::bindings::rd_kafka_AclOperation_t as Native;
use rdkafka::consumer::{BaseConsumer, Consumer as _};
use rdkafka::error::RDKafkaErrorCode as Code;

use crate::{Kafka, Logged, Producer, SetupError, Topic, native};

const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Edge,
    Consumer,
}

/// `Describe` comes with `Read` and with `Write`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    Read,
    Write,
    Describe,
    DescribeConfigs,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Resource {
    Topic(String),
    Group(String),
    /// All that start with this.
    TransactionalIds(String),
}

pub struct Right {
    pub resource: Resource,
    pub operations: Vec<Operation>,
}

impl fmt::Display for Right {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let operations: Vec<_> = self.operations.iter().map(|one| format!("{one:?}")).collect();
        write!(formatter, "{} on ", operations.join(" and "))?;
        match &self.resource {
            Resource::Topic(name) => write!(formatter, "topic {name}"),
            Resource::Group(name) => write!(formatter, "group {name}"),
            Resource::TransactionalIds(start) => write!(formatter, "transactional IDs {start}*"),
        }
    }
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Self::Edge => "edge",
            Self::Consumer => "consumer",
        }
    }

    /// Enough to run on topics that exist.
    pub fn rights(self, kafka: &Kafka) -> Vec<Right> {
        use Operation::*;
        let mut rights = Vec::new();
        for topics in &kafka.topics {
            rights.extend(Topic::ALL.map(|topic| {
                let operations = match (self, topic) {
                    (Self::Edge, Topic::Raw) => vec![Write, DescribeConfigs],
                    (Self::Edge, _) => vec![Describe, DescribeConfigs],
                    // Fetched states go to `.raw`, and recovery reads `.records` and `.seen`.
                    (Self::Consumer, _) => vec![Read, Write, DescribeConfigs],
                };
                Right { resource: Resource::Topic(topics.name(topic).into()), operations }
            }));
        }
        if self == Self::Consumer {
            let ids = Resource::TransactionalIds(format!("{}-", kafka.prefix));
            rights.extend([
                Right { resource: Resource::Group(kafka.prefix.clone()), operations: vec![Read] },
                Right { resource: ids, operations: vec![Write] },
            ]);
        }
        rights
    }

    /// Those of its rights that the cluster denies. A missing topic has none to ask about.
    pub fn denied_rights(self, kafka: &Kafka) -> Result<Vec<Right>, SetupError> {
        let asker: BaseConsumer<_> = kafka.consumer().create_with_context(Logged(()))?;
        let mut denied = Vec::new();
        for mut right in self.rights(kafka) {
            let granted = match &right.resource {
                Resource::Topic(name) => native::topic_rights(asker.client(), name, TIMEOUT)?,
                Resource::Group(name) => native::group_rights(asker.client(), name, TIMEOUT)?,
                Resource::TransactionalIds(start) => transaction_rights(kafka, start)?,
            };
            let Some(granted) = granted else { continue };
            right.operations.retain(|operation| !granted.contains(&operation.native()));
            denied.extend(Some(right).filter(|right| !right.operations.is_empty()));
        }
        Ok(denied)
    }
}

impl Operation {
    fn native(self) -> Native {
        match self {
            Self::Read => Native::RD_KAFKA_ACL_OPERATION_READ,
            Self::Write => Native::RD_KAFKA_ACL_OPERATION_WRITE,
            Self::Describe => Native::RD_KAFKA_ACL_OPERATION_DESCRIBE,
            Self::DescribeConfigs => Native::RD_KAFKA_ACL_OPERATION_DESCRIBE_CONFIGS,
        }
    }
}

/// Kafka can only be asked by registering an ID. No consumer has this one.
fn transaction_rights(kafka: &Kafka, start: &str) -> Result<Option<Vec<Native>>, SetupError> {
    let settings = kafka.transactional_producer(&format!("{start}check"));
    match Producer::transactional(&settings, TIMEOUT) {
        Ok(_) => Ok(Some(vec![Operation::Write.native()])),
        Err(error)
            if error.rdkafka_error_code() == Some(Code::TransactionalIdAuthorizationFailed) =>
        {
            Ok(Some(Vec::new()))
        }
        Err(error) => Err(error.into()),
    }
}
