-- Keys use the "C" collation: it compares fastest, and no change of locale can corrupt its indexes.

create table hookgate.records (
    version     bigint not null,
    updated_at  timestamptz not null,
    raw_offset  bigint not null,
    rank        smallint not null,
    deleted     boolean not null,
    ambiguous   boolean not null,
    source      text collate "C" not null,
    tenant      text collate "C" not null,
    kind        text collate "C" not null,
    id          text collate "C" not null,
    event_id    text collate "C" not null,
    event_type  text not null,
    state       jsonb,
    previous    text,
    patches     text,
    primary key (source, tenant, kind, id)
);
comment on table hookgate.records is 'The newest state of each record';

create table hookgate.events (
    received_at   timestamptz not null,
    raw_offset    bigint not null,
    raw_partition integer not null,
    source        text collate "C" not null,
    id            text collate "C" not null,
    type          text not null,
    record_key    text collate "C",
    outcome       text not null,
    primary key (source, id)
);
comment on table hookgate.events is 'The dedup ledger: the first delivery of each event';

create table hookgate.dead_letters (
    id          bigint generated always as identity primary key,
    received_at timestamptz not null,
    failed_at   timestamptz not null default now(),
    source      text collate "C" not null,
    event_id    text collate "C" not null,
    step        text not null,
    reason      text not null,
    headers     jsonb not null,
    body        bytea not null,
    unique (source, event_id, step)
);
comment on table hookgate.dead_letters is 'Events that a step could not apply, kept whole';

create table hookgate.offsets (
    source       text collate "C" not null,
    partition    integer not null,
    owner        text not null,
    topic_id     text,
    stored       bigint not null default -1,
    published    bigint not null default 0,
    gap          text,
    gap_accepted boolean not null default false,
    primary key (source, partition)
) with (fillfactor = 20);
comment on table hookgate.offsets is 'How far each partition of a raw topic has come';
comment on column hookgate.offsets.stored is 'The next offset to store; -1 until the tables are filled from Kafka';
comment on column hookgate.offsets.published is 'At most the consumer group''s offset, in case that is lost';

create table hookgate.purge (
    next_page bigint not null,
    due_at    timestamptz not null
);
insert into hookgate.purge values (0, now());
comment on table hookgate.purge is 'Where the sweep of the ledger stands';

do $$
begin
    alter table hookgate.records alter state set compression lz4;
    alter table hookgate.dead_letters alter body set compression lz4;
exception when feature_not_supported then
    null;
end $$;
