-- The user's tables. A mapped one has a column for each field of its records' states, and no other.
create table customers (id text primary key, name text, version bigint not null);
create table accounts (id text primary key, name text, version bigint not null,
                       parent text references accounts, email text unique);
create table subscriptions (id text primary key, name text, version bigint not null,
                            account text not null references accounts);
create table invoices (id text primary key, name text, version bigint not null,
                       subscription text not null references subscriptions);
create table tickets (id text primary key, name text, version bigint not null,
                      account text not null references accounts);

-- Without these, deleting a parent would read all of its children's table.
create index on accounts (parent);
create index on subscriptions (account);
create index on invoices (subscription);
create index on tickets (account);

-- It has no key, so SQL that runs twice shows twice.
create table effects (event_id text);

-- One statement adds a row, and another removes it.
create table grants (customer text primary key, event_id text not null);

-- How long the slow source's statement takes for each event.
create table delay (seconds float8 not null);
insert into delay values (0);
