//! Finds the likely cause of a refusal, by trying what would have let the request in.
//!
//! This is slow and tells a caller a great deal, so it is for the operator and never for the edge.

use secrecy::{ExposeSecret, SecretString};

use super::Source;
use super::verifier::Verifier;
use crate::crypto::{Algorithm, Encoding};
use crate::protocol::context::{Context, Quoting};
use crate::protocol::refusal::Refusal;
use crate::protocol::request::{Head, Headers, Request};
use crate::protocol::scheme::Scheme;
use crate::time::parse_time;
use crate::values::{Hole, Template};

/// A request and a source's settings, either of which can be changed before verifying.
#[derive(Clone)]
struct Trial<'a> {
    source: &'a Source,
    head: Head<'a>,
    body: Vec<u8>,
    schemes: Vec<Scheme>,
    secrets: Vec<SecretString>,
    public_url: Option<String>,
}

impl Source {
    /// Sentences that name likely causes. `others` are the config's other sources, by name.
    pub fn diagnose<H: Headers>(
        &self,
        request: &Request<'_, H>,
        refusal: Refusal,
        others: &[(&str, Source)],
    ) -> Vec<String> {
        let mut trial = Trial {
            source: self,
            head: Head::of(request),
            body: request.body.into(),
            schemes: self.protocol.schemes.clone(),
            secrets: self.verifier.secrets.clone(),
            public_url: self.verifier.public_url.clone(),
        };
        // The clock is judged on its own, so that it does not hide a second fault.
        let clock = trial.clock();
        trial
            .schemes
            .iter_mut()
            .flat_map(|scheme| &mut scheme.timestamp)
            .for_each(|time| time.tolerance = None);
        let cause = match refusal {
            Refusal::Method => {
                Some(format!("the source takes {}", self.protocol.methods.join(" and ")))
            }
            Refusal::WrongCredentials => {
                Some("the Authorization header does not match `basic_auth`".into())
            }
            Refusal::WrongVerifyToken if self.verify_token.is_none() => {
                Some("the source has no `verify_token`".into())
            }
            Refusal::WrongVerifyToken => {
                Some("the token in the request is not the source's `verify_token`".into())
            }
            Refusal::InflatesTooLarge => Some("`max_body` limits the inflated size too".into()),
            _ if trial.passes() => None,
            _ => Some(trial.cause(refusal, others)),
        };
        clock.into_iter().chain(cause).collect()
    }
}

impl<'a> Trial<'a> {
    fn passes(&self) -> bool {
        let endpoint_id = self.source.verifier.endpoint_id.clone();
        let mut verifier = Verifier::new(&self.schemes, self.public_url.clone(), endpoint_id);
        // A secret that does not suit these schemes simply matches nothing.
        self.secrets.iter().for_each(|secret| drop(verifier.add_secret(secret.clone())));
        verifier.verify(self.head, &self.source.protocol.body(&self.body, self.head)).is_ok()
    }

    fn passes_with(&self, change: impl FnOnce(&mut Self)) -> bool {
        let mut trial = self.clone();
        change(&mut trial);
        trial.passes()
    }

    fn passes_with_schemes(&self, change: impl Fn(&mut Scheme)) -> bool {
        self.passes_with(|trial| trial.schemes.iter_mut().for_each(change))
    }

    fn cause(&self, refusal: Refusal, others: &[(&str, Source)]) -> String {
        let found = (self.secret().or_else(|| self.other_source(others)))
            .or_else(|| self.url())
            .or_else(|| self.encoding())
            .or_else(|| self.altered_body());
        let scheme = &self.schemes[0];
        found.unwrap_or_else(|| match refusal {
            Refusal::MissingSignature => {
                format!("the signature is expected in {}", places(&scheme.from))
            }
            Refusal::MissingHeader => {
                let time =
                    scheme.timestamp.iter().map(|time| &time.from).filter(|from| !from.is_empty());
                let needed = scheme.require.iter().chain(time).map(|any| places(any));
                let needed: String = needed.map(|place| place + "; ").collect();
                format!("the request must have {needed}all of the signed text {}", scheme.signed[0])
            }
            Refusal::MalformedSignature => format!(
                "expected once, in {}: {}<{} in {}>{}",
                places(&scheme.from),
                scheme.prefix,
                scheme.algorithm.name(),
                scheme.encoding.name(),
                if scheme.timestamp.is_some() { ", with its timestamp" } else { "" },
            ),
            _ => {
                let url =
                    self.head.url(self.public_url.as_deref()).filter(|_| scheme.covers_query());
                let url = url.map(|url| {
                    format!(
                        ", or `public_url` is not what the provider was given (tried {})",
                        without_query(&url)
                    )
                });
                format!(
                    "the secret is wrong, or the request was changed on its way{}",
                    url.unwrap_or_default()
                )
            }
        })
    }

    fn clock(&self) -> Option<String> {
        let body = self.source.protocol.body(&self.body, self.head);
        let context = Context::new(self.head, body.document().ok().map(|document| document.root()));
        self.schemes.iter().find_map(|scheme| {
            let time = scheme.timestamp.as_ref()?;
            let signature = context.first(&scheme.from, Quoting::None)?;
            let text = scheme.signed_time(time, &context, signature).ok()?;
            time.check(&text, self.head.received_us).err()?;
            let age =
                self.head.received_us.saturating_sub(parse_time(&text, time.unit)?) / 1_000_000;
            Some(format!(
                "clock: the signed time is {} s in the {}, and {} s are allowed",
                age.abs(),
                if age < 0 { "future" } else { "past" },
                time.tolerance?.as_secs(),
            ))
        })
    }

    fn secret(&self) -> Option<String> {
        type Change = fn(&str) -> String;
        let changes: [(Change, &str); 4] = [
            (|secret| secret.trim().into(), "the configured secret has whitespace around it"),
            (
                |secret| secret.trim().trim_matches(['"', '\'']).into(),
                "the configured secret has quotes around it",
            ),
            (
                |secret| format!("{secret}\n"),
                "the sender's secret has whitespace after it: a line ending",
            ),
            (|secret| format!("{secret} "), "the sender's secret has whitespace after it: a space"),
        ];
        let changed = |change: Change| {
            self.secrets.iter().map(|secret| change(secret.expose_secret()).into()).collect()
        };
        let found = changes
            .iter()
            .find(|(change, _)| self.passes_with(|trial| trial.secrets = changed(*change)));
        found.map(|(_, cause)| (*cause).into())
    }

    fn other_source(&self, others: &[(&str, Source)]) -> Option<String> {
        others.iter().find_map(|(name, other)| {
            let body = other.protocol.body(&self.body, self.head);
            let matches = other.verifier.verify(self.head, &body).is_ok()
                || self.passes_with(|trial| trial.secrets = other.verifier.secrets.clone());
            matches.then(|| format!("it was signed with the secret of another source, `{name}`"))
        })
    }

    fn url(&self) -> Option<String> {
        let bases = [self.head.url(self.public_url.as_deref()), self.head.url(None)];
        let bases =
            bases.iter().flatten().filter_map(|url| Some(without_query(url).split_once("://")?.1));
        let mut urls = bases.flat_map(|base| {
            let paths =
                [base.to_owned(), base.trim_end_matches('/').to_owned(), format!("{base}/")];
            paths
                .into_iter()
                .flat_map(|rest| ["https", "http"].map(|scheme| format!("{scheme}://{rest}")))
        });
        let url =
            urls.find(|url| self.passes_with(|trial| trial.public_url = Some(url.clone())))?;
        Some(format!("it was signed for another URL: set public_url = {url:?}"))
    }

    fn encoding(&self) -> Option<String> {
        let encodings = [Encoding::Hex, Encoding::Base64, Encoding::Base64url, Encoding::Text];
        let hmacs = [Algorithm::HmacSha256, Algorithm::HmacSha1, Algorithm::HmacSha512];
        let scheme = &self.schemes[0];
        let algorithms =
            if hmacs.contains(&scheme.algorithm) { &hmacs[..] } else { &[scheme.algorithm] };
        let prefixes = [&scheme.prefix[..], "", "sha256=", "sha1=", "sha512=", "v1=", "Bearer "];
        for (&algorithm, encoding) in
            algorithms.iter().flat_map(|one| encodings.map(|encoding| (one, encoding)))
        {
            for prefix in prefixes {
                if self.passes_with_schemes(|scheme| {
                    (scheme.algorithm, scheme.encoding, scheme.prefix) =
                        (algorithm, encoding, prefix.into());
                }) {
                    return Some(format!(
                        "the signature is {} with encoding = {:?} and prefix = {prefix:?}, where the source expects {}, {:?} and {:?}",
                        algorithm.name(),
                        encoding.name(),
                        scheme.algorithm.name(),
                        scheme.encoding.name(),
                        scheme.prefix,
                    ));
                }
            }
        }
        let key = encodings
            .into_iter()
            .find(|&key| self.passes_with_schemes(|scheme| scheme.key_encoding = key))?;
        Some(format!(
            "the sender reads the secret in another encoding: set signature.key_encoding = {:?}",
            key.name()
        ))
    }

    fn altered_body(&self) -> Option<String> {
        if self.passes_with_schemes(|scheme| scheme.inflate_first = true) {
            return Some(
                "the sender signs before compressing: set signature.inflate_first = true".into(),
            );
        }
        let text = str::from_utf8(&self.body).ok()?;
        let unix = text.replace("\r\n", "\n");
        let bodies = [
            (text.trim_end().to_owned(), "whitespace was added at its end"),
            (format!("{text}\n"), "its final line ending was lost"),
            (format!("{text}\r\n"), "its final line ending was lost"),
            (unix.replace('\n', "\r\n"), "its line endings were changed from CRLF"),
            (unix, "its line endings were changed to CRLF"),
        ];
        let (_, change) = bodies
            .into_iter()
            .find(|(body, _)| self.passes_with(|trial| trial.body = body.clone().into()))?;
        Some(format!("the body is not as it was signed: {change}"))
    }
}

/// For showing a URL, whose query may hold a secret.
fn without_query(url: &str) -> &str {
    url.split_once('?').map_or(url, |(base, _)| base)
}

fn places(templates: &[Template]) -> String {
    let place = |template: &Template| match template.only_hole() {
        Some(Hole::Header(name)) => format!("the header {name}"),
        Some(Hole::Query(name)) => format!("the query parameter {name}"),
        _ => format!("the field {template}"),
    };
    templates.iter().map(place).collect::<Vec<_>>().join(" or ")
}
