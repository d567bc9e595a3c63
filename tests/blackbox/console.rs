//! The console, in headless Chromium.

use std::process::Command;

use crate::rig::{CRM, Connection, Event, Rig, Server};

const TOKEN: &str = "a-token+for/these=tests";
const MARKUP: &str = r#"<img src=x onerror="document.title='owned'"><script>alert(1)</script>&#x"#;
const AS_TEXT: &str = "&lt;script&gt;alert(1)&lt;/script&gt;&amp;#x";

/// The page once its script has run. With `CONSOLE_SCREENSHOTS` set, that folder gets a picture.
pub fn browse(rig: &Rig, consumer: &Server, name: &str, route: &str) -> String {
    let mut chromium = Command::new(std::env::var_os("CHROMIUM").unwrap_or("chromium".into()));
    chromium
        .args(["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"])
        .args(["--disable-background-networking", "--disable-component-update"])
        .args(["--dump-dom", "--virtual-time-budget=3000", "--window-size=1100,740"])
        .args(nix::unistd::geteuid().is_root().then_some("--no-sandbox"))
        .args(
            std::env::var("CONSOLE_SCREENSHOTS")
                .map(|dir| format!("--screenshot={dir}/{name}.png")),
        )
        .arg(format!("--user-data-dir={}", rig.dir.path().join(name).display()))
        .arg(format!("http://127.0.0.1:{}/console#{route}", consumer.admin_port()));
    let output = chromium.output().expect("Chromium starts; `scripts/setup.sh test` installs it");
    let page = String::from_utf8(output.stdout).unwrap();
    assert!(
        page.contains("<title>hookgate console</title>"),
        "{page}{:?}",
        String::from_utf8(output.stderr)
    );
    assert!(!page.contains("<img") && !page.contains("<script>"), "{page}");
    page
}

#[test]
fn the_console_shows_markup_as_text_and_nothing_without_its_token() {
    let rig = Rig::new(CRM);
    let edge = rig.edge();
    let consumer = rig.start("consume", &format!("consumer.console_token = '{TOKEN}'")).ready();
    let customer = |version, plan, seats| {
        let event = Event::update("cus_42", version).with("/data/name", "Northwind Traders");
        event.with("/data/plan", plan).with("/data/seats", seats)
    };
    edge.deliver([
        customer(1, "trial", 3).with("/type", "customer.created"),
        customer(3, "team", 12),
        customer(2, "team", 3),
        customer(4, "business", 40),
    ]);
    let hostile = Event::update("x", 1).with("/id", MARKUP).with("/type", MARKUP);
    edge.deliver([hostile.with("/data/name", MARKUP)]);
    assert_eq!(edge.post_signed("crm", MARKUP.as_bytes()).status, 400);
    rig.settle("crm");

    let open = |name, route| browse(&rig, &consumer, name, &format!("token={TOKEN}&{route}"));
    assert!(open("status", "").contains("applied</span> 4"));
    let history = open("record", "view=trace&id=cus_42");
    assert!(history.contains(r#"/plan <del>"trial"</del> <ins>"team"</ins>"#), "{history}");
    assert!(open("markup", "view=trace&id=x").matches(AS_TEXT).count() >= 5);
    assert!(open("event", "view=trace&id=cus_42-v2").contains("did not beat"));
    assert!(open("letters", "view=letters").contains("<td>parse</td>"));
    assert!(open("letter", "view=letter&id=1").contains(AS_TEXT));
    let locked = browse(&rig, &consumer, "locked", "view=trace&id=cus_42");
    assert!(locked.contains("Token needed") && !locked.contains("Northwind"));

    let ask = |token: &str| {
        let mut connection = Connection::open(consumer.admin_port()).unwrap();
        connection
            .request(
                "GET /console/api?view=status",
                &[("Authorization", &format!("Bearer {token}"))],
                b"",
            )
            .unwrap()
    };
    assert_eq!([ask(TOKEN).status, ask(&TOKEN[1..]).status, ask("").status], [200, 401, 401]);
    assert!(ask("").header("content-security-policy").unwrap().starts_with("default-src 'none'"));
    assert!(!consumer.process.log().contains(TOKEN));
}

#[test]
fn the_console_is_off_without_a_token_and_refuses_a_short_one() {
    let rig = Rig::new(CRM);
    assert!(rig.consumer().admin("/console/api?view=status").body.contains("console is off"));
    let log = rig.start("consume", "consumer.console_token = 'hunter2'").refusal();
    assert!(log.contains("16 or more") && !log.contains("hunter2"), "{log}");

    let rig = Rig::new(&format!("{CRM}[consumer]\nconsole_token = 'hunter2'"));
    assert!(rig.text("check --offline", 1).contains("16 or more"));
}
