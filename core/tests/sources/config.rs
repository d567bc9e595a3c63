//! What a source's keys may be, and what is said when they are not.

use std::path::Path;
use std::time::Duration;

use hookgate_core::config::Config;
use hookgate_core::source::Source;

/// Why the edge would not start, with `keys` from line 2 on.
fn error(keys: &str) -> String {
    let config = Config::parse(Path::new("c.toml"), &format!("[sources.crm]\n{keys}"));
    let source = config.and_then(|config| Source::new(&config.sources[0], &config.origin));
    source.err().unwrap_or_else(|| panic!("accepted: {keys}")).to_string()
}

#[test]
fn a_wrong_key_is_reported_with_its_line_and_cause() {
    for (keys, line, cause) in [
        ("", 1, "has no `secrets`"),
        ("secrets = []", 1, "has no `secrets`"),
        ("secrets = ['a',\n' ']", 3, "is empty"),
        ("secrets = { env = 'HOOKGATE_TEST_UNSET' }", 2, "HOOKGATE_TEST_UNSET is not set"),
        ("\nrecord = '/id'", 3, "unknown field `record`"),
        ("\nprovider = 'stipe'", 3, "unknown provider \"stipe\""),
        ("\nevent_id = 'id'", 3, "could be the same for every event"),
        ("event_id = ['/id', '{/a?}:{type}']", 2, "could be the same for every event"),
        ("\nrecord_id = '$.id'", 3, "write a JSON Pointer"),
        ("\nstate = 'data'", 3, "no JSON Pointer"),
        ("kind = '{heder:x}'", 2, "unknown hole"),
        ("[[sources.crm.rules]]\non = 'a'\npayload = 'thick'", 4, "unknown variant `thick`"),
        ("[sources.crm.signature]\n\nalgorithm = 'md5'", 4, "unknown variant `md5`"),
        ("version = '/v'\ntimestamp = '/t'", 1, "not both"),
        ("path = 'hooks'", 2, "must start with `/`"),
        ("public_url = 'example.com/x'", 2, "whole URL"),
        ("max_body = '2 GiB'", 2, "to 1 GiB"),
        ("[sources.b]\npath = '/webhooks/crm'", 3, "share the path"),
        ("[sources.'a.b']", 2, "letters, digits"),
        ("keep.ce_id = '/id'", 1, "cannot name a Kafka header"),
    ] {
        let error = error(keys);
        assert!(error.starts_with(&format!("c.toml:{line}: ")) && error.contains(cause), "{error}");
    }
}

#[test]
fn keys_that_would_weaken_a_source_are_refused() {
    for (keys, cause) in [
        ("signature.signed = '{url}'", "covers nothing of the event"),
        ("signature.timestamp.from = '{header:t}'", "leaves out {timestamp}"),
        ("methods = 'GET'", "does not cover the {url}"),
        ("event_id = '{header:X-Signature}'", "signature or credential"),
        ("keep.who = '{header:cookie}'", "signature or credential"),
        ("event_id = '{/id}{secret}'", "cannot use {secret}"),
        ("handshake = { method = 'GET', reply.body = '{secret}' }", "cannot use {secret}"),
        ("handshake.auth = 'none'", "swallow every event"),
        (
            "handshake = { method = 'GET', auth = 'none', answer.of = '{query:c}' }",
            "sign forgeries",
        ),
        (
            "handshake = { method = 'GET', reply = { content_type = 'text/html', body = '{query:c}' } }",
            "must be text/plain",
        ),
    ] {
        assert!(error(keys).contains(cause), "{}", error(keys));
    }
}

#[test]
fn no_error_shows_a_secret() {
    for keys in [
        "provider = 'adyen'\nsecrets = '8675309z'",
        "provider = 'svix'\nsecrets = ['whsk_8675309']",
        "provider = 'discord'\nsecrets = ['86753090']",
        "signature.algorithm = 'basic'\nsecrets = ['8675309']",
        "secrets = 8675309",
        "secrets = 8675309867530986753098675309",
        "secrets = [8675309867530986753098675309]",
        "secrets = [8675309]",
        "secrets = [{ value = '8675309' }]",
        "secrets = [x8675309]",
        "secret = '8675309'",
    ] {
        assert!(!error(keys).contains("8675309"), "{}", error(keys));
    }
}

#[test]
fn parsing_reads_no_secret_and_fills_in_the_preset() {
    let text = "[sources.gh]\nprovider = 'GitHub'\nsecrets = { file = '/nowhere' }\n\
        [sources.z]\nprovider = 'slack'\nspool = true\npath = '/old'\npartitions = 3";
    let config = Config::parse(Path::new("c.toml"), text).unwrap();
    let found = config
        .sources
        .iter()
        .map(|source| (&source.path[..], source.timeout, source.spool, source.partitions));
    let seconds = Duration::from_secs;
    assert_eq!(
        found.collect::<Vec<_>>(),
        [("/webhooks/gh", seconds(10), true, None), ("/old", seconds(3), true, Some(3))]
    );
}
