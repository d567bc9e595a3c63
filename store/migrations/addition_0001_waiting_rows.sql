create table hookgate.waiting_rows (
    since    timestamptz not null default now(),
    retry_at timestamptz not null,
    source   text collate "C" not null,
    step     text collate "C" not null,
    tenant   text collate "C" not null,
    kind     text collate "C" not null,
    id       text collate "C" not null,
    awaits   text collate "C" not null,
    needs    text[] not null,
    gives    text[] not null,
    primary key (id, source, step, tenant, kind)
) with (autovacuum_vacuum_scale_factor = 0.02);
create index waiting_rows_awaiting on hookgate.waiting_rows (awaits);
create index waiting_rows_due on hookgate.waiting_rows (source, retry_at);
comment on table hookgate.waiting_rows is 'Records whose rows in a mapped table cannot be written until other rows change';
comment on column hookgate.waiting_rows.awaits is 'The first thing that has to come true, in words';
comment on column hookgate.waiting_rows.needs is 'All that has to come true';
comment on column hookgate.waiting_rows.gives is 'What writing this row would make true for others';

alter table hookgate.pauses
    add since timestamptz not null default now(),
    add cause text not null default 'paused',
    add consumer text not null default '';
comment on table hookgate.pauses is 'Why each source last made no progress; it is over once `until` has passed';
comment on column hookgate.pauses.cause is 'paused (for an operator), locked or slow';
