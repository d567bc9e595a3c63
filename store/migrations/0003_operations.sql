alter table hookgate.records add epoch bigint not null default 0;
comment on column hookgate.records.epoch is 'Rises when a rebuild overrules the version; the highest bigint once erased';

-- A hash keeps the entries small and quick to compare, which every insert pays for.
create index events_of_record on hookgate.events (hashtext(record_key), received_at)
    where record_key is not null;
create index dead_letters_of_record on hookgate.dead_letters using hash ((headers->>'ce_subject'));

create table hookgate.tallies (
    minute        timestamptz not null,
    last_at       timestamptz not null,
    count         bigint not null,
    slot          integer not null,
    shard         integer not null,
    source        text collate "C" not null,
    outcome       text collate "C" not null,
    last_event_id text collate "C" not null,
    primary key (source, slot, shard, outcome)
) with (fillfactor = 50);
comment on table hookgate.tallies is 'Deliveries stored in each minute of the last day; tomorrow''s minute takes over the slot';

create table hookgate.pauses (
    source text collate "C" primary key,
    reason text not null,
    until  timestamptz not null
);
comment on table hookgate.pauses is 'Why a consumer last paused each source; it is over once `until` has passed';
