//! `hookgate migrate`

use std::process::ExitCode;

use hookgate_core::config::Config;
use hookgate_kafka::{
    Kafka, MIN_IN_SYNC, NEW_PARTITIONS, REPLICAS, Resource, Role, Topic, ensure_topics,
};
use hookgate_store::{Postgres, migrate, migration_script};

use crate::config_file::ConfigFile;

#[derive(clap::Args)]
pub struct Args {
    /// Change nothing, and print what to provision by hand. It needs no connection or secret
    #[arg(long, value_name = "PART", num_args = 0..=1, default_missing_value = "all")]
    print: Option<Part>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Part {
    All,
    /// A shell script for Kafka's own tools
    Topics,
    /// The same
    Acls,
    /// A script for psql
    Sql,
}

const CONNECTION: &str = r#"--bootstrap-server "$BROKERS" --command-config "$ADMIN_PROPERTIES""#;

pub async fn run(args: Args, config: &ConfigFile) -> anyhow::Result<ExitCode> {
    let config = config.load()?;
    if let Some(part) = args.print {
        let kafka = Kafka::offline(&config)?;
        let scripts = match part {
            Part::All => vec![topics(&kafka), acls(&kafka), sql(&config)],
            Part::Topics => vec![topics(&kafka)],
            Part::Acls => vec![acls(&kafka)],
            Part::Sql => vec![sql(&config)],
        };
        print!("{}", scripts.join("\n"));
        return Ok(ExitCode::SUCCESS);
    }
    let (kafka, postgres) = (Kafka::new(&config)?, Postgres::new(&config)?);
    ensure_topics(&kafka).await?;
    migrate(&postgres.connect("hookgate migrate").await?).await?;
    println!("The topics and tables are up to date.");
    Ok(ExitCode::SUCCESS)
}

fn topics(kafka: &Kafka) -> String {
    let mut script = String::from("# Topics. Set BROKERS and ADMIN_PROPERTIES.\n");
    for topics in &kafka.topics {
        for topic in Topic::ALL {
            script += &format!(
                "kafka-topics.sh {CONNECTION} --create --if-not-exists \\\n  --topic {} --partitions {} \
                 --replication-factor {REPLICAS} --config min.insync.replicas={MIN_IN_SYNC}",
                topics.name(topic),
                topics.partitions.unwrap_or(NEW_PARTITIONS)
            );
            for (key, value) in topics.settings(topic) {
                script += &format!(" \\\n  --config {key}={value}");
            }
            script.push('\n');
        }
    }
    script
}

fn acls(kafka: &Kafka) -> String {
    let mut script = String::from(
        "# ACLs. Set BROKERS, ADMIN_PROPERTIES, EDGE_PRINCIPAL and CONSUMER_PRINCIPAL (like User:name).\n",
    );
    for role in [Role::Edge, Role::Consumer] {
        let principal = format!("${}_PRINCIPAL", role.name().to_uppercase());
        for right in role.rights(kafka) {
            let resource = match right.resource {
                Resource::Topic(name) => format!("--topic {name}"),
                Resource::Group(name) => format!("--group {name}"),
                Resource::TransactionalIds(start) => {
                    format!("--transactional-id {start} --resource-pattern-type prefixed")
                }
            };
            let operations = right.operations.iter().map(|one| format!(" --operation {one:?}"));
            script += &format!(
                "kafka-acls.sh {CONNECTION} --add \\\n  --allow-principal \"{principal}\" {resource}{}\n",
                operations.collect::<String>()
            );
        }
    }
    script
}

fn sql(config: &Config) -> String {
    let mut script = format!(
        "-- Tables and grants. Run as their owner: psql -v ON_ERROR_STOP=1 -v consumer=ROLE -f FILE\n\
         begin;\n{}\n\
         grant usage on schema hookgate to :\"consumer\";\n\
         grant select, insert, update, delete on all tables in schema hookgate to :\"consumer\";\n",
        migration_script()
    );
    for source in &config.sources {
        for table in &source.work.tables {
            let name = &table.name;
            script +=
                &format!("grant select, insert, update, delete on {name} to :\"consumer\";\n");
        }
        for sql in &source.work.sql {
            script += &format!(
                "-- Also grant what the statement {} of {} needs.\n",
                sql.name, source.name
            );
        }
    }
    script + "commit;\n"
}
