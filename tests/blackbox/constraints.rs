//! Less usual tables: rules on delete and update, triggers that mend, and values with several spellings.

use crate::related::{LEFT_OVER, SHOP, in_backlogs, put, remove, shop_tables, table, with_kinds};
use crate::rig::{CRM, Event, Rig};
use crate::tables::CUSTOMERS;

fn customers(version: i64, pairs: &[(&str, &str)]) -> Vec<Event> {
    pairs.iter().map(|(id, mail)| put("customer", id, version, mail)).collect()
}

#[test]
fn a_child_that_moves_is_not_taken_along_by_the_delete_of_its_old_parent() {
    let schema =
        SHOP.replace("references customers", "references customers on delete cascade, note text");
    let rig = with_kinds(&shop_tables(), &schema);
    let mut before = customers(1, &[("old", "1"), ("new", "2")]);
    before.push(put("subscription", "s", 1, "old"));
    in_backlogs(&rig, [before]);
    rig.rows("update subscriptions set note = 'mine'");
    in_backlogs(&rig, [vec![put("subscription", "s", 2, "new"), remove("customer", "old", 2)]]);
    assert_eq!(rig.rows("table subscriptions"), ["s 2 new mine"]);
}

#[test]
fn rows_that_refer_to_a_swapped_value_end_as_their_records_say_or_follow_their_parent() {
    let schema = "create table customers (id text primary key, version int, mail text unique);
                  create table invoices (id text primary key, version int, parent text references customers (mail) on update cascade);
                  create table notes (mail text references customers (mail) on update cascade)";
    let rig = with_kinds(&(table("crm", "customer") + &table("crm", "invoice")), schema);
    let mut before = customers(1, &[("a", "one"), ("b", "two")]);
    before.push(put("invoice", "i", 1, "one"));
    in_backlogs(&rig, [before]);
    rig.rows("insert into notes values ('one')");
    in_backlogs(&rig, [customers(2, &[("a", "two"), ("b", "one")])]);
    assert_eq!(rig.rows("select parent, mail from invoices, notes"), ["one two"]);
}

#[test]
fn a_trigger_that_adds_the_missing_parent_gets_to_do_so() {
    let trigger = "create function stub() returns trigger language plpgsql
                       as 'begin insert into customers (id) values (new.parent) on conflict do nothing; return new; end';
                   create trigger stub before insert on subscriptions for each row execute function stub()";
    let rig = with_kinds(&shop_tables(), &format!("{SHOP}; {trigger}"));
    in_backlogs(&rig, [vec![put("invoice", "i", 1, "s"), put("subscription", "s", 1, "c")]]);
    assert_eq!(rig.rows("select c.id, i.id from customers c, invoices i"), ["c i"]);
}

#[test]
fn equal_values_that_are_spelled_differently_are_swapped() {
    let rig = with_kinds(
        &table("crm", "customer"),
        &SHOP.replace("mail text unique", "mail numeric(5, 2) unique"),
    );
    in_backlogs(
        &rig,
        [customers(1, &[("a", "1.5"), ("b", "2")]), customers(2, &[("a", "2"), ("b", "1.5")])],
    );
    assert_eq!(rig.rows("select id, mail from customers order by 1"), ["a 2.00", "b 1.50"]);
}

#[test]
fn a_domain_does_not_cut_text_short_and_unix_time_starts_at_zero() {
    let rig = Rig::new(&format!("{CRM}{}", CUSTOMERS.replace("'/name'", "'/name', at = '/at'")));
    rig.rows(
        "create domain short as varchar(4);
         create table customers (id text primary key, version int, name short, at timestamptz)",
    );
    let (edge, _consumer) = (rig.edge(), rig.consumer());
    edge.deliver([Event::update("long", 1), Event::update("a", 1).with("/data/at", 0)]);
    rig.settle("crm");
    assert_eq!(rig.rows("select id, at = 'epoch' from customers"), ["a t"]);
    assert!(rig.rows(LEFT_OVER)[0].contains("too long"));
}

#[test]
fn a_default_that_changes_is_taken_once() {
    let columns = "'/name', at = '/at', day = '/day', number = '/number', price = '/price'";
    let rig = Rig::new(&format!("{CRM}{}", CUSTOMERS.replace("'/name'", columns)));
    rig.rows(
        "create table customers (id text primary key, version int, name text, at timestamptz not null default now(),
                                 day timestamptz default current_timestamp, number serial, price numeric default 0)",
    );
    let (edge, _consumer) = (rig.edge(), rig.consumer());
    let after = |event: Event| {
        edge.deliver([event]);
        rig.settle("crm");
        rig.rows("select at, day, number, price from customers").remove(0)
    };
    let first = after(Event::update("a", 1).with("/data/price", 5));
    assert_eq!(after(Event::update("a", 2)), first.strip_suffix('5').unwrap().to_owned() + "0");
}

#[test]
fn a_statement_sees_a_swap_as_soon_as_both_of_its_events_are_in() {
    let log = "[[sources.crm.sql]]\nname = 'log'
               statement = \"insert into log (mails) select string_agg(mail, '' order by id) from customers\"";
    let rig = with_kinds(
        &(table("crm", "customer") + log),
        &format!("{SHOP}; create table log (place serial, mails text)"),
    );
    in_backlogs(
        &rig,
        [[customers(1, &[("a", "1"), ("b", "2")]), customers(2, &[("a", "2"), ("b", "1")])]
            .concat()],
    );
    assert_eq!(rig.rows("select mails from log order by place"), ["1", "12", "12", "21"]);
}
