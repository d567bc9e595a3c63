//! Each preset, from a signed request to a row or an event, and each handshake.

#[path = "../../core/tests/fixtures/mod.rs"]
pub mod fixtures;

use std::collections::BTreeMap;

use hookgate_core::presets;
use hookgate_core::source::Draft;

use self::fixtures::{Provider, VERIFY_TOKEN, samples};
use crate::rig::{Response, Rig, Server};

pub fn now_us() -> i64 {
    jiff::Timestamp::now().as_microsecond()
}

/// A rig with a source for each of the presets, named after it.
pub fn rig_with<'a>(
    names: impl IntoIterator<Item = &'a str>,
) -> (Rig, BTreeMap<&'a str, Provider>) {
    let providers: BTreeMap<_, _> =
        names.into_iter().map(|name| (name, Provider::preset(name))).collect();
    let tables = providers.values().map(|provider| format!("{}partitions = 1\n", provider.toml));
    (Rig::new(&tables.collect::<String>()), providers)
}

pub fn send(edge: &Server, request: &Draft) -> Response {
    let headers: Vec<_> =
        request.headers.iter().map(|(name, value)| (&name[..], &value[..])).collect();
    let line = format!("{} {}", request.method, request.target);
    edge.connect().request(&line, &headers, &request.body).unwrap()
}

/// With an unchanged config, `rebuild` must read each stored event as the edge did.
fn rebuild_finds_fault_with<'a>(rig: &Rig, sources: impl Iterator<Item = &'a str>) -> Vec<String> {
    let fault = |source: &str| {
        let output = rig.run(&["rebuild", "--source", source, "--dry-run", "--json"]);
        if String::from_utf8_lossy(&output.stderr).contains("cannot be identified again") {
            return Some(format!("{source} is refused"));
        }
        let report: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
        let is_sound = output.status.success() && report["misread"] == 0 && report["sent"] == 0;
        (!is_sound).then(|| format!("{source} {report}"))
    };
    sources.filter_map(fault).collect()
}

#[test]
fn every_preset_turns_its_samples_into_rows_or_events_once() {
    let (rig, providers) = rig_with(presets::ALL.iter().map(|(name, _)| *name));
    let (edge, _consumer) = (rig.edge(), rig.consumer());
    for sample in samples() {
        let request = providers[&sample.provider[..]].sign_sample(&sample, now_us());
        let expected = match &sample.provider[..] {
            "adyen" => (200, "[accepted]"),
            "twilio" => (200, "<Response/>"),
            "discord" => (204, ""),
            _ => (200, ""),
        };
        for response in [send(&edge, &request), send(&edge, &request)] {
            assert_eq!((response.status, &response.body[..]), expected, "{sample:?}");
        }
    }
    providers.keys().for_each(|name| rig.settle(name));
    let faults = rebuild_finds_fault_with(&rig, providers.keys().copied());
    assert_eq!(faults, ["meta is refused", "quickbooks is refused"]);

    let database = rig.database();
    let (mut events, mut rows) = (Vec::new(), Vec::new());
    for sample in samples() {
        let source = &sample.provider;
        for event in &sample.events {
            let words: Vec<_> = event.split(' ').collect();
            let (event_type, key) = (words[0], words[1]);
            let outcome = if words.len() > 3 { "applied" } else { "no_record" };
            events.push(format!("{source} {event_type} {key} {outcome}"));
            match words[2..] {
                ["delete", ..] => rows.push(format!("{source} {key} deleted")),
                [_, "guess"] => rows.push(format!("{source} {key} ambiguous")),
                [_, _, version] => rows.push(format!("{source} {key} {version}")),
                _ => {}
            }
        }
        if let Some(state) = &sample.state {
            let key = sample.events[0].split(' ').nth(1).unwrap();
            let sql = format!(
                "select state = '{state}' from hookgate.records where source = '{source}' and {KEY} = '{key}'"
            );
            assert_eq!(database.run(&sql), ["t"], "{sample:?}");
        }
    }
    let sorted = |mut lines: Vec<String>| {
        lines.sort();
        lines
    };
    let stored = format!(
        "select source, {KEY}, case when deleted then 'deleted' when ambiguous then 'ambiguous' else version::text end from hookgate.records"
    );
    assert_eq!(sorted(database.run(&stored)), sorted(rows));
    let published = providers
        .keys()
        .flat_map(|name| rig.topics.read(&format!("{name}.events")))
        .map(|message| {
            let header = |name| message.headers.get(name).map_or("-", String::as_str);
            ["ce_source", "ce_type", "ce_subject", "ce_outcome"].map(header).join(" ")
        });
    assert_eq!(sorted(published.collect()), sorted(events));
    assert_eq!(database.run("select count(*) from hookgate.dead_letters"), ["0"]);
}

const KEY: &str = "concat_ws('/', nullif(tenant, ''), nullif(kind, ''), id)";

#[test]
fn every_handshake_is_answered_and_stores_nothing() {
    let names = ["slack", "zoom", "discord", "xero", "intercom", "meta", "woocommerce", "svix"];
    let (rig, providers) = rig_with(names);
    let edge = rig.edge();
    let unsigned = |name, body: &str| Draft::new(&format!("/webhooks/{name}"), body, now_us());

    let zoom_token = crate::rig::sign(&providers["zoom"].secret, b"t");
    let zoom_reply = format!(r#"{{"plainToken":"t","encryptedToken":"{zoom_token}"}}"#);
    for (name, body, status, reply, refusal) in [
        ("slack", r#"{"type":"url_verification","challenge":"c"}"#, 200, "c", 400),
        (
            "zoom",
            r#"{"event":"endpoint.url_validation","payload":{"plainToken":"t"}}"#,
            200,
            &zoom_reply,
            400,
        ),
        ("discord", r#"{"type":0}"#, 204, "", 401),
        ("discord", r#"{"type":1}"#, 200, r#"{"type":1}"#, 401),
        ("xero", r#"{"events":[]}"#, 200, "", 401),
        ("intercom", r#"{"topic":"ping"}"#, 200, "", 400),
    ] {
        let signed = providers[name].sign(unsigned(name, body), None);
        let response = send(&edge, &signed);
        assert_eq!((response.status, &response.body[..]), (status, reply), "{name}");
        assert_eq!(send(&edge, &unsigned(name, body)).status, refusal, "{name}");
        assert_eq!(
            send(&edge, &Draft { body: format!("{body} ").into(), ..signed }).status,
            401,
            "{name}"
        );
    }

    let request = |line: &str, headers| edge.connect().request(line, headers, b"").unwrap();
    let meta = |token| {
        request(
            &format!(
                "GET /webhooks/meta?hub.mode=subscribe&hub.challenge=7&hub.verify_token={token}"
            ),
            &[],
        )
    };
    assert_eq!((&meta(VERIFY_TOKEN).body[..], meta("wrong").status), ("7", 403));
    assert_eq!(request("HEAD /webhooks/intercom", &[]).status, 200);
    assert_eq!(send(&edge, &unsigned("woocommerce", "webhook_id=1")).status, 200);
    let svix = request("POST /webhooks/svix", &[("webhook-challenge", "abc")]);
    assert_eq!(
        (svix.status, svix.header("webhook-challenge-response")),
        (204, Some("v1,YRSSZyddoV3MCn4a1iT+v7iUcWKy2Avqpt8cXOovEfg="))
    );
    assert_eq!(edge.metric("edge_events_total"), 0.0);
}
