create table hookgate.jobs (
    id         bigint generated always as identity,
    created_at timestamptz not null default now(),
    run_at     timestamptz,
    attempts   integer not null default 0,
    chain      bytea not null,
    source     text collate "C" not null,
    queue      text collate "C" not null,
    event_id   text collate "C" not null,
    last_error text,
    headers    text not null,
    body       bytea not null,
    primary key (chain, id)
) with (autovacuum_vacuum_scale_factor = 0.02);
create index jobs_due on hookgate.jobs (source, queue, run_at, id) where run_at is not null;
comment on table hookgate.jobs is 'Unfinished handler calls and fetches; a finished one is removed';
comment on column hookgate.jobs.chain is 'A digest of source, queue and record key. Its jobs run in the order of their IDs';
comment on column hookgate.jobs.run_at is 'Null while an earlier job of the chain is unfinished';

create table hookgate.queues (
    source      text collate "C" not null,
    name        text collate "C" not null,
    runner      text not null,
    lease_until timestamptz not null,
    primary key (source, name)
) with (fillfactor = 20);
comment on table hookgate.queues is 'Which consumer runs the jobs of each handler';

create table hookgate.table_fills (
    source     text collate "C" not null,
    definition text not null,
    relation   oid not null,
    after      text[] not null,
    done       boolean not null,
    primary key (source, definition)
);
comment on table hookgate.table_fills is 'How far each mapped table is filled from hookgate.records; delete a row to fill it again';

alter table hookgate.offsets add tables text[] not null default '{}';
comment on column hookgate.offsets.tables is 'The definitions of the tables that its owner keeps';

-- No other index starts with the source: on old statistics, a look-up by event ID might choose it.
create index dead_letters_recent on hookgate.dead_letters (failed_at);

do $$
begin
    alter table hookgate.jobs alter body set compression lz4, alter headers set compression lz4;
exception when feature_not_supported then
    null;
end $$;
