//! `hookgate check`

mod report;

use std::process::ExitCode;

use hookgate_consumer::check_queues;
use hookgate_core::config::Config;
use hookgate_kafka::{Kafka, Role, SetupError, inspect_topics};
use hookgate_store::steps::Steps;
use hookgate_store::{Postgres, inspect_tables};

use report::Report;

use crate::config_file::ConfigFile;
use crate::console::Console;

#[derive(clap::Args)]
#[command(after_help = "Exit codes: 0 all is well, 1 something needs mending, 2 a wrong call, \
                        3 nothing is wrong but a service that does not answer")]
pub struct Args {
    /// Only validate: connect to nothing, and pass over secrets and certificates that are absent
    #[arg(long)]
    offline: bool,
    /// Check only what this role needs
    #[arg(long)]
    role: Option<RoleName>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum RoleName {
    Edge,
    #[value(alias = "consume")]
    Consumer,
}

pub async fn run(args: Args, file: &ConfigFile) -> anyhow::Result<ExitCode> {
    let roles: &[Role] = match args.role {
        None => &[Role::Edge, Role::Consumer],
        Some(RoleName::Edge) => &[Role::Edge],
        Some(RoleName::Consumer) => &[Role::Consumer],
    };
    let mut report = Report::new(args.offline);
    let config = file.load().and_then(|config| config.require_sources().map(|()| config));
    let Some(config) = report.setting("config file", config) else { return Ok(report.finish()) };

    if roles.contains(&Role::Edge) {
        for (subject, result) in crate::edge::check(&config) {
            report.setting(&subject, result);
        }
    }
    let kafka = if args.offline { Kafka::offline(&config) } else { Kafka::new(&config) };
    if let Some(kafka) = report.setting("Kafka settings", kafka).filter(|_| !args.offline) {
        check_kafka(&mut report, &kafka, roles).await;
    }
    if roles.contains(&Role::Consumer) {
        if config.consumer.console_token.is_some() {
            report.setting("console token", Console::token(&config));
        }
        for (subject, result) in check_queues(&config) {
            report.setting(&subject, result);
        }
        let postgres =
            if args.offline { Postgres::offline(&config) } else { Postgres::new(&config) };
        if let Some(postgres) =
            report.setting("Postgres settings", postgres).filter(|_| !args.offline)
        {
            check_postgres(&mut report, &postgres, &config).await;
        }
    }
    Ok(report.finish())
}

async fn check_kafka(report: &mut Report, kafka: &Kafka, roles: &[Role]) -> Option<()> {
    const TOPICS: &str = "Kafka topics";
    let inspected = inspect_topics(kafka).await;
    let advice = match inspected {
        Err(SetupError::Unavailable(_)) => {
            "Check kafka.brokers, the network, and security.protocol under [kafka.client]."
        }
        _ => "",
    };
    let missing = report.attempt(TOPICS, inspected, advice)?;
    match missing.is_empty() {
        true => report.ok(TOPICS),
        false => report.note(TOPICS, format_args!("a server will create {}", missing.join(", "))),
    }
    for role in roles {
        let subject = format!("Kafka rights of the {}", role.name());
        let denied = report.attempt(&subject, role.denied_rights(kafka), "")?;
        let denied: Vec<_> = denied.iter().map(ToString::to_string).collect();
        match denied.is_empty() {
            true => report.ok(&subject),
            false => report.fault(
                &subject,
                format_args!(
                    "this user lacks {}. See `hookgate migrate --print acls`",
                    denied.join("; ")
                ),
            ),
        }
    }
    Some(())
}

async fn check_postgres(report: &mut Report, postgres: &Postgres, config: &Config) -> Option<()> {
    const TABLES: &str = "Postgres tables and rights";
    let advice = "Check postgres.url, and that the server lets this user in from here.";
    let db =
        report.attempt("Postgres connection", postgres.connect("hookgate check").await, advice)?;
    report.ok("Postgres connection");
    let advice = "Have the database's owner run what `hookgate migrate --print sql` gives.";
    let is_current = report.attempt(TABLES, inspect_tables(&db).await, advice)?;
    match is_current {
        true => report.ok(TABLES),
        false => report.note(TABLES, "the consumer will create or upgrade them"),
    }
    for source in &config.sources {
        let subject = format!("tables and SQL of {}", source.name);
        if source.work.tables.is_empty() && source.work.sql.is_empty() {
            continue;
        }
        let advice = "Change the database or the config so that they agree.";
        // They are filled from hookgate's own tables.
        if !is_current {
            report.note(&subject, "not checked until `hookgate migrate` has run");
        } else if report
            .attempt(&subject, Steps::check_alone(&db, source, &config.sources).await, advice)
            .is_some()
        {
            report.ok(&subject);
        }
    }
    Some(())
}
