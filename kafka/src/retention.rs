//! How long the brokers really keep raw events: the config's `retention` only sets up new topics.

use std::time::Duration;

use rdkafka::admin::{AdminClient, AdminOptions, ConfigResource, ResourceSpecifier};
use rdkafka::error::KafkaResult;

use crate::{Kafka, Logged};

const TIMEOUT: Duration = Duration::from_secs(5);

/// Each source's `retention.ms`, which is -1 for no limit. `None` if the broker does not say.
pub async fn raw_retentions_ms(kafka: &Kafka) -> KafkaResult<Vec<Option<i64>>> {
    let admin: AdminClient<Logged> = kafka.admin().create_with_context(Logged(()))?;
    let topics: Vec<_> = kafka.raw_topics().into_iter().map(ResourceSpecifier::Topic).collect();
    let options = AdminOptions::new().request_timeout(Some(TIMEOUT));
    let described = admin.describe_configs(&topics, &options).await?;
    let retention =
        |config: ConfigResource| config.get("retention.ms")?.value.as_ref()?.parse().ok();
    Ok(described.into_iter().map(|config| retention(config.ok()?)).collect())
}
