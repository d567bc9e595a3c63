//! The connection URL, with libpq's TLS parameters.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hookgate_core::config::{Config, ConfigError, ExposeSecret};
use openssl::error::ErrorStack;
use openssl::ssl::{SslConnector, SslFiletype, SslMethod, SslVerifyMode};
use openssl::x509::store::X509StoreBuilder;
use parking_lot::Mutex;
use postgres_openssl::MakeTlsConnector;
use tokio_postgres::config::{SslMode, TargetSessionAttrs};

use crate::db::{Db, within};
use crate::error::Error;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const REREAD_AFTER: Duration = Duration::from_secs(5);
const TLS_KEYS: [&str; 4] = ["sslmode", "sslrootcert", "sslcert", "sslkey"];

#[derive(Clone)]
pub struct Postgres {
    config: tokio_postgres::Config,
    tls: HashMap<String, String>,
    /// Reading the certificates takes longer than connecting does, so connections that are made
    /// together share one reading.
    recent_connector: Arc<Mutex<Option<(Instant, MakeTlsConnector)>>>,
}

impl Postgres {
    pub fn new(config: &Config) -> Result<Self, ConfigError> {
        let settings = Self::offline(config)?;
        settings.connector().map_err(|cause| refused(config, &cause))?;
        Ok(settings)
    }

    /// Opens none of the certificates that the URL names.
    pub fn offline(config: &Config) -> Result<Self, ConfigError> {
        let url = config.postgres_url()?;
        Self::parse(url.expose_secret().trim()).map_err(|cause| refused(config, &cause))
    }

    fn parse(url: &str) -> Result<Self, String> {
        // tokio-postgres knows no TLS parameter beyond `sslmode=require`.
        let (base, query) = url.split_once('?').unwrap_or((url, ""));
        let (tls, others): (Vec<_>, Vec<_>) = query
            .split('&')
            .partition(|pair| pair.split_once('=').is_some_and(|(key, _)| TLS_KEYS.contains(&key)));
        let tls = url::form_urlencoded::parse(tls.join("&").as_bytes()).into_owned().collect();
        let url = format!("{base}?{}", others.join("&"));
        // Of the parser's errors only this one is passed on: the others may quote the password.
        let mut config: tokio_postgres::Config = url.trim_end_matches('?').parse().map_err(|error| {
            let cause = std::error::Error::source(&error).map(ToString::to_string);
            cause.filter(|cause| !query.is_empty() && cause.contains(" option `")).unwrap_or(
                "expected postgres://USER:PASSWORD@HOST:PORT/DATABASE, with special characters percent-encoded".into(),
            )
        })?;
        if config.get_tcp_user_timeout().is_none() {
            config
                .tcp_user_timeout(Duration::from_secs(15))
                .keepalives_idle(Duration::from_secs(10));
        }
        config.target_session_attrs(TargetSessionAttrs::ReadWrite);
        let mut settings = Self { config, tls, recent_connector: Arc::default() };
        let mode = match settings.tls("sslmode") {
            None => settings.config.get_ssl_mode(),
            Some("disable") => SslMode::Disable,
            Some("allow" | "prefer") => SslMode::Prefer,
            Some("require" | "verify-ca" | "verify-full") => SslMode::Require,
            Some(other) => return Err(format!("sslmode={other} is unknown")),
        };
        settings.config.ssl_mode(mode);
        Ok(settings)
    }

    fn tls(&self, key: &str) -> Option<&str> {
        self.tls.get(key).map(String::as_str)
    }

    /// Made anew after a moment, so that replaced certificates are picked up.
    fn connector(&self) -> Result<MakeTlsConnector, String> {
        let mut recent = self.recent_connector.lock();
        match &*recent {
            Some((made, connector)) if made.elapsed() < REREAD_AFTER => Ok(connector.clone()),
            _ => Ok(recent.insert((Instant::now(), self.read_certificates()?)).1.clone()),
        }
    }

    fn read_certificates(&self) -> Result<MakeTlsConnector, String> {
        let unreadable =
            |key: &'static str| move |error: ErrorStack| format!("cannot read {key}: {error}");
        let mut builder = SslConnector::builder(SslMethod::tls_client())
            .map_err(unreadable("the system's certificates"))?;
        let mode = self.tls("sslmode").unwrap_or("prefer");
        match self.tls("sslrootcert") {
            Some("system") => {}
            Some(path) => {
                builder.set_cert_store(
                    X509StoreBuilder::new().map_err(unreadable("sslrootcert"))?.build(),
                );
                builder.set_ca_file(path).map_err(unreadable("sslrootcert"))?;
            }
            None if mode.starts_with("verify-") => {}
            None => builder.set_verify(SslVerifyMode::NONE),
        }
        if let Some(path) = self.tls("sslcert") {
            builder.set_certificate_chain_file(path).map_err(unreadable("sslcert"))?;
            let key = self.tls("sslkey").unwrap_or(path);
            builder.set_private_key_file(key, SslFiletype::PEM).map_err(unreadable("sslkey"))?;
        }
        let mut connector = MakeTlsConnector::new(builder.build());
        let checks_name = mode == "verify-full" || self.tls("sslrootcert") == Some("system");
        connector.set_callback(move |connection, _| {
            connection.set_verify_hostname(checks_name);
            Ok(())
        });
        Ok(connector)
    }

    /// `name` is the connection's `application_name`.
    pub async fn connect(&self, name: &str) -> Result<Db, Error> {
        let (mut config, tls) = (self.config.clone(), self.connector().map_err(Error::Misfit)?);
        let connecting =
            within(CONNECT_TIMEOUT, config.application_name(name).connect(tls.clone()));
        let (client, connection) = connecting.await.map_err(blame_tls)?;
        // The statement that meets a broken connection reports it.
        let connection = tokio::spawn(async { drop(connection.await) });
        Ok(Db { client, connection, tls })
    }
}

fn refused(config: &Config, cause: &str) -> ConfigError {
    config.origin.error(format!("postgres.url: {cause}"))
}

/// The driver reports these like any broken connection, though no retry mends them.
fn blame_tls(error: Error) -> Error {
    const LASTING: [(&str, &str); 2] = [
        (
            "certificate verify failed",
            "sslrootcert must hold the CA of the server's certificate, which must name the URL's host",
        ),
        ("server does not support TLS", "Turn TLS on in the server, or change sslmode"),
    ];
    let cause = error.to_string();
    let advice = LASTING.iter().find(|(words, _)| cause.contains(words));
    advice.map_or(error, |(_, advice)| Error::Misfit(format!("{cause}. {advice}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn verify_full_requires_tls_and_other_parameters_stay() {
        let settings =
            Postgres::parse("postgres://u@h/d?sslmode=verify-full&options=-c%20a%3Db").unwrap();
        assert_eq!(settings.config.get_ssl_mode(), SslMode::Require);
        assert_eq!(settings.config.get_options(), Some("-c a=b"));
    }

    #[test]
    fn a_bad_url_is_not_quoted() {
        for url in ["mysql://u:hunter2@h/d", "hunter2=1", "postgres://u:hunter2@h:port/d"] {
            assert!(!Postgres::parse(url).err().unwrap().contains("hunter2"));
        }
    }
}
