SELECT pg_catalog.set_config('search_path', '', false);
CREATE SCHEMA hookgate;
CREATE TABLE hookgate.dead_letters (
    id bigint NOT NULL,
    received_at timestamp with time zone NOT NULL,
    failed_at timestamp with time zone DEFAULT now() NOT NULL,
    source text NOT NULL COLLATE pg_catalog."C",
    event_id text NOT NULL COLLATE pg_catalog."C",
    step text NOT NULL,
    reason text NOT NULL,
    headers jsonb NOT NULL,
    body bytea NOT NULL
);
COMMENT ON TABLE hookgate.dead_letters IS 'Events that a step could not apply, kept whole';
ALTER TABLE hookgate.dead_letters ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME hookgate.dead_letters_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE hookgate.events (
    received_at timestamp with time zone NOT NULL,
    raw_offset bigint NOT NULL,
    raw_partition integer NOT NULL,
    source text NOT NULL COLLATE pg_catalog."C",
    id text NOT NULL COLLATE pg_catalog."C",
    type text NOT NULL,
    record_key text COLLATE pg_catalog."C",
    outcome text NOT NULL
);
COMMENT ON TABLE hookgate.events IS 'The dedup ledger: the first delivery of each event';
CREATE TABLE hookgate.jobs (
    id bigint NOT NULL,
    created_at timestamp with time zone DEFAULT now() NOT NULL,
    run_at timestamp with time zone,
    attempts integer DEFAULT 0 NOT NULL,
    chain bytea NOT NULL,
    source text NOT NULL COLLATE pg_catalog."C",
    queue text NOT NULL COLLATE pg_catalog."C",
    event_id text NOT NULL COLLATE pg_catalog."C",
    last_error text,
    headers text NOT NULL,
    body bytea NOT NULL
)
WITH (autovacuum_vacuum_scale_factor='0.02');
COMMENT ON TABLE hookgate.jobs IS 'Unfinished handler calls and fetches; a finished one is removed';
COMMENT ON COLUMN hookgate.jobs.run_at IS 'Null while an earlier job of the chain is unfinished';
COMMENT ON COLUMN hookgate.jobs.chain IS 'A digest of source, queue and record key. Its jobs run in the order of their IDs';
ALTER TABLE hookgate.jobs ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME hookgate.jobs_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE hookgate.migrations (
    version integer NOT NULL,
    applied_at timestamp with time zone DEFAULT now() NOT NULL
);
CREATE TABLE hookgate.offsets (
    source text NOT NULL COLLATE pg_catalog."C",
    partition integer NOT NULL,
    owner text NOT NULL,
    topic_id text,
    stored bigint DEFAULT '-1'::integer NOT NULL,
    published bigint DEFAULT 0 NOT NULL,
    gap text,
    gap_accepted boolean DEFAULT false NOT NULL,
    tables text[] DEFAULT '{}'::text[] NOT NULL
)
WITH (fillfactor='20');
COMMENT ON TABLE hookgate.offsets IS 'How far each partition of a raw topic has come';
COMMENT ON COLUMN hookgate.offsets.stored IS 'The next offset to store; -1 until the tables are filled from Kafka';
COMMENT ON COLUMN hookgate.offsets.published IS 'At most the consumer group''s offset, in case that is lost';
COMMENT ON COLUMN hookgate.offsets.tables IS 'The definitions of the tables that its owner keeps';
CREATE TABLE hookgate.pauses (
    source text NOT NULL COLLATE pg_catalog."C",
    reason text NOT NULL,
    until timestamp with time zone NOT NULL
);
COMMENT ON TABLE hookgate.pauses IS 'Why a consumer last paused each source; it is over once `until` has passed';
CREATE TABLE hookgate.purge (
    next_page bigint NOT NULL,
    due_at timestamp with time zone NOT NULL
);
COMMENT ON TABLE hookgate.purge IS 'Where the sweep of the ledger stands';
CREATE TABLE hookgate.queues (
    source text NOT NULL COLLATE pg_catalog."C",
    name text NOT NULL COLLATE pg_catalog."C",
    runner text NOT NULL,
    lease_until timestamp with time zone NOT NULL
)
WITH (fillfactor='20');
COMMENT ON TABLE hookgate.queues IS 'Which consumer runs the jobs of each handler';
CREATE TABLE hookgate.records (
    version bigint NOT NULL,
    updated_at timestamp with time zone NOT NULL,
    raw_offset bigint NOT NULL,
    rank smallint NOT NULL,
    deleted boolean NOT NULL,
    ambiguous boolean NOT NULL,
    source text NOT NULL COLLATE pg_catalog."C",
    tenant text NOT NULL COLLATE pg_catalog."C",
    kind text NOT NULL COLLATE pg_catalog."C",
    id text NOT NULL COLLATE pg_catalog."C",
    event_id text NOT NULL COLLATE pg_catalog."C",
    event_type text NOT NULL,
    state jsonb,
    previous text,
    patches text,
    epoch bigint DEFAULT 0 NOT NULL
);
COMMENT ON TABLE hookgate.records IS 'The newest state of each record';
COMMENT ON COLUMN hookgate.records.epoch IS 'Rises when a rebuild overrules the version; the highest bigint once erased';
CREATE TABLE hookgate.table_fills (
    source text NOT NULL COLLATE pg_catalog."C",
    definition text NOT NULL,
    relation oid NOT NULL,
    after text[] NOT NULL,
    done boolean NOT NULL
);
COMMENT ON TABLE hookgate.table_fills IS 'How far each mapped table is filled from hookgate.records; delete a row to fill it again';
CREATE TABLE hookgate.tallies (
    minute timestamp with time zone NOT NULL,
    last_at timestamp with time zone NOT NULL,
    count bigint NOT NULL,
    slot integer NOT NULL,
    shard integer NOT NULL,
    source text NOT NULL COLLATE pg_catalog."C",
    outcome text NOT NULL COLLATE pg_catalog."C",
    last_event_id text NOT NULL COLLATE pg_catalog."C"
)
WITH (fillfactor='50');
COMMENT ON TABLE hookgate.tallies IS 'Deliveries stored in each minute of the last day; tomorrow''s minute takes over the slot';
CREATE TABLE public.audit (
    event text,
    outcome text,
    CONSTRAINT refuses CHECK ((event <> 'unaudited-v1'::text))
);
CREATE TABLE public.customers (
    id text NOT NULL,
    name text,
    version bigint NOT NULL,
    CONSTRAINT refuses CHECK ((id <> 'refused'::text))
);
INSERT INTO hookgate.dead_letters OVERRIDING SYSTEM VALUE VALUES (1, '2027-01-05 20:15:58.211576+00', '2027-01-05 20:15:58.348354+00', 'crm', 'refused-v1', 'table:customers', 'Postgres: new row for relation "customers" violates check constraint "refuses" (23514)', '{"ce_id": "refused-v1", "ce_time": "2027-01-05T20:15:58.211576Z", "ce_type": "customer.updated", "hookgate": "1 snapshot counter 0 state=/data", "ce_source": "crm", "ce_subject": "refused", "content-type": "application/json", "ce_specversion": "1.0", "ce_recordversion": "1"}', '\x7b2264617461223a7b226964223a2272656675736564222c226e616d65223a22726566757365642d7631222c2276657273696f6e223a317d2c226964223a22726566757365642d7631222c2274797065223a22637573746f6d65722e75706461746564227d');
INSERT INTO hookgate.dead_letters OVERRIDING SYSTEM VALUE VALUES (2, '2027-01-05 20:15:58.249645+00', '2027-01-05 20:15:58.348354+00', 'crm', 'unaudited-v1', 'sql:audit', 'Postgres: new row for relation "audit" violates check constraint "refuses" (23514)', '{"ce_id": "unaudited-v1", "ce_time": "2027-01-05T20:15:58.249645Z", "ce_type": "customer.updated", "hookgate": "1 snapshot counter 0 state=/data", "ce_source": "crm", "ce_subject": "unaudited", "content-type": "application/json", "ce_specversion": "1.0", "ce_recordversion": "1"}', '\x7b2264617461223a7b226964223a22756e61756469746564222c226e616d65223a22756e617564697465642d7631222c2276657273696f6e223a317d2c226964223a22756e617564697465642d7631222c2274797065223a22637573746f6d65722e75706461746564227d');
INSERT INTO hookgate.dead_letters OVERRIDING SYSTEM VALUE VALUES (3, '2027-01-05 20:15:58.283677+00', '2027-01-05 20:15:58.474148+00', 'crm', 'unmailed-v1', 'handler:mail', 'after 1 attempts: HTTP 500 Internal Server Error', '{"ce_id": "unmailed-v1", "ce_time": "2027-01-05T20:15:58.283677Z", "ce_type": "customer.updated", "hookgate": "1 snapshot counter 0 state=/data", "ce_source": "crm", "ce_subject": "unmailed", "content-type": "application/json", "ce_specversion": "1.0", "ce_recordversion": "1"}', '\x7b2264617461223a7b226964223a22756e6d61696c6564222c226e616d65223a22756e6d61696c65642d7631222c2276657273696f6e223a317d2c226964223a22756e6d61696c65642d7631222c2274797065223a22637573746f6d65722e75706461746564227d');
INSERT INTO hookgate.dead_letters OVERRIDING SYSTEM VALUE VALUES (4, '2027-01-05 20:15:58.341982+00', '2027-01-05 20:15:58.48086+00', 'crm', 'c494a6404e5ff43b7be3d572d797cd8d3d22afc98dc6a0a56d5b4a190e901a46', 'parse', 'the body is not JSON: it ends too early', '{"ce_id": "c494a6404e5ff43b7be3d572d797cd8d3d22afc98dc6a0a56d5b4a190e901a46", "ce_time": "2027-01-05T20:15:58.341982Z", "ce_type": "unknown", "hookgate": "1 unparseable the body is not JSON: it ends too early", "ce_source": "crm", "content-type": "application/octet-stream", "ce_specversion": "1.0"}', '\x7b226964223a2022637574206f6666');
INSERT INTO hookgate.events VALUES ('2027-01-05 20:15:57.873796+00', 0, 0, 'crm', 'kept-v5', 'customer.updated', 'kept', 'applied');
INSERT INTO hookgate.events VALUES ('2027-01-05 20:15:58.091935+00', 0, 1, 'crm', 'deleted-v1', 'customer.updated', 'deleted', 'applied');
INSERT INTO hookgate.events VALUES ('2027-01-05 20:15:58.1177+00', 1, 1, 'crm', 'deleted-v5', 'customer.deleted', 'deleted', 'applied');
INSERT INTO hookgate.events VALUES ('2027-01-05 20:15:58.152138+00', 3, 0, 'crm', 'erased-v1', 'customer.updated', 'erased', 'applied');
INSERT INTO hookgate.events VALUES ('2027-01-05 20:15:58.039082+00', 1, 0, 'crm', 'kept-v1', 'customer.updated', 'kept', 'stale');
INSERT INTO hookgate.events VALUES ('2027-01-05 20:15:58.182638+00', 4, 0, 'crm', 'doomed-v1', 'customer.updated', 'doomed', 'applied');
INSERT INTO hookgate.events VALUES ('2027-01-05 20:15:58.211576+00', 2, 1, 'crm', 'refused-v1', 'customer.updated', 'refused', 'applied');
INSERT INTO hookgate.events VALUES ('2027-01-05 20:15:58.249645+00', 3, 1, 'crm', 'unaudited-v1', 'customer.updated', 'unaudited', 'applied');
INSERT INTO hookgate.events VALUES ('2027-01-05 20:15:58.283677+00', 5, 0, 'crm', 'unmailed-v1', 'customer.updated', 'unmailed', 'applied');
INSERT INTO hookgate.events VALUES ('2027-01-05 20:15:58.370217+00', 0, 0, 'profiles', 'p-v1', 'customer.updated', 'p', 'applied');
INSERT INTO hookgate.events VALUES ('2027-01-05 20:15:58.417998+00', 1, 0, 'profiles', 'p-v5', 'customer.updated', 'p', 'applied');
INSERT INTO hookgate.events VALUES ('2027-01-05 20:16:00.047004+00', 6, 0, 'crm', 'imported-v1', 'hookgate.import', NULL, 'done');
INSERT INTO hookgate.events VALUES ('2027-01-05 20:16:01.237814+00', 7, 0, 'crm', 'hookgate:erase:253880719398abb4765a8de9b9c92d40', 'hookgate.erase', 'erased', 'applied');
INSERT INTO hookgate.events VALUES ('2027-01-05 20:16:02.429462+00', 8, 0, 'crm', 'waiting-v1', 'customer.updated', 'waiting', 'applied');
INSERT INTO hookgate.events VALUES ('2027-01-05 20:16:02.441455+00', 9, 0, 'crm', 'waiting-v2', 'customer.updated', 'waiting', 'applied');
INSERT INTO hookgate.events VALUES ('2027-01-05 20:16:02.468807+00', 0, 1, 'notices', 'n-v1', 'customer.updated', 'n', 'no_record');
INSERT INTO hookgate.jobs OVERRIDING SYSTEM VALUE VALUES (10, '2027-01-05 20:16:02.443322+00', '2027-01-05 20:16:02.443322+00', 0, '\xe9b9068f9abaed87019d5d7ba7145947', 'crm', 'mail', 'waiting-v1', NULL, '{"ce_id":"waiting-v1","ce_recordversion":"1","ce_source":"crm","ce_specversion":"1.0","ce_subject":"waiting","ce_time":"2027-01-05T20:16:02.429462Z","ce_type":"customer.updated","content-type":"application/json","hookgate":"1 snapshot counter 0 state=/data"}', '\x7b2264617461223a7b226964223a2277616974696e67222c226e616d65223a2277616974696e672d7631222c2276657273696f6e223a317d2c226964223a2277616974696e672d7631222c2274797065223a22637573746f6d65722e75706461746564227d');
INSERT INTO hookgate.jobs OVERRIDING SYSTEM VALUE VALUES (11, '2027-01-05 20:16:02.544592+00', NULL, 0, '\xe9b9068f9abaed87019d5d7ba7145947', 'crm', 'mail', 'waiting-v2', NULL, '{"ce_id":"waiting-v2","ce_recordversion":"2","ce_source":"crm","ce_specversion":"1.0","ce_subject":"waiting","ce_time":"2027-01-05T20:16:02.441455Z","ce_type":"customer.updated","content-type":"application/json","hookgate":"1 snapshot counter 0 state=/data"}', '\x7b2264617461223a7b226964223a2277616974696e67222c226e616d65223a2277616974696e672d7632222c2276657273696f6e223a327d2c226964223a2277616974696e672d7632222c2274797065223a22637573746f6d65722e75706461746564227d');
INSERT INTO hookgate.jobs OVERRIDING SYSTEM VALUE VALUES (12, '2027-01-05 20:16:02.544592+00', '2027-01-05 20:16:02.644592+00', 0, '\x58dddb72f90ba3b3c17e7dc9e8291859', 'notices', 'fetch', 'n-v1', NULL, '{"ce_id":"n-v1","ce_recordversion":"1","ce_source":"notices","ce_specversion":"1.0","ce_subject":"n","ce_time":"2027-01-05T20:16:02.468807Z","ce_type":"customer.updated","content-type":"application/json","hookgate":"1 signal counter 0 state=/data"}', '\x7b2264617461223a7b226964223a226e222c226e616d65223a226e2d7631222c2276657273696f6e223a317d2c226964223a226e2d7631222c2274797065223a22637573746f6d65722e75706461746564227d');
INSERT INTO hookgate.migrations VALUES (1, '2027-01-05 20:15:55.797697+00');
INSERT INTO hookgate.migrations VALUES (2, '2027-01-05 20:15:55.797697+00');
INSERT INTO hookgate.migrations VALUES (3, '2027-01-05 20:15:55.797697+00');
INSERT INTO hookgate.migrations VALUES (4, '2027-01-05 20:15:55.797697+00');
INSERT INTO hookgate.offsets VALUES ('notices', 0, 'recorded-61eaa059fe445e0b', '6ZhrPqBdQIeNl/CmoGFyRA', 0, 0, NULL, false, '{}');
INSERT INTO hookgate.offsets VALUES ('profiles', 1, 'recorded-61eaa059fe445e0b', '82uZ3hxhToWUe7wbzGj55A', 0, 0, NULL, false, '{}');
INSERT INTO hookgate.offsets VALUES ('crm', 1, 'recorded-61eaa059fe445e0b', '8zZezb3FSxGpuHmE2IyHmw', 5, 5, NULL, false, '{"customers 7d8a7636ea5bb9a8"}');
INSERT INTO hookgate.offsets VALUES ('profiles', 0, 'recorded-61eaa059fe445e0b', '82uZ3hxhToWUe7wbzGj55A', 2, 2, NULL, false, '{}');
INSERT INTO hookgate.offsets VALUES ('crm', 0, 'recorded-61eaa059fe445e0b', '8zZezb3FSxGpuHmE2IyHmw', 10, 8, NULL, false, '{"customers 7d8a7636ea5bb9a8"}');
INSERT INTO hookgate.offsets VALUES ('notices', 1, 'recorded-61eaa059fe445e0b', '6ZhrPqBdQIeNl/CmoGFyRA', 1, 0, NULL, false, '{}');
INSERT INTO hookgate.purge VALUES (0, '2028-01-06 13:03:56.620607+00');
INSERT INTO hookgate.queues VALUES ('notices', 'fetch', 'recorded-61eaa059fe445e0b', '2027-01-05 20:16:12.224952+00');
INSERT INTO hookgate.queues VALUES ('crm', 'mail', 'recorded-61eaa059fe445e0b', '2027-01-05 20:16:12.233871+00');
INSERT INTO hookgate.records VALUES (5, '2027-01-05 20:15:57.873796+00', 0, 0, false, false, 'crm', '', '', 'kept', 'kept-v5', 'customer.updated', '{"id": "kept", "name": "kept-v5", "version": 5}', NULL, NULL, 0);
INSERT INTO hookgate.records VALUES (5, '2027-01-05 20:15:58.1177+00', 1, 32767, true, false, 'crm', '', '', 'deleted', 'deleted-v5', 'customer.deleted', NULL, NULL, NULL, 0);
INSERT INTO hookgate.records VALUES (1, '2027-01-05 20:15:58.182638+00', 4, 0, false, false, 'crm', '', '', 'doomed', 'doomed-v1', 'customer.updated', '{"id": "doomed", "name": "doomed-v1", "version": 1}', NULL, NULL, 0);
INSERT INTO hookgate.records VALUES (1, '2027-01-05 20:15:58.211576+00', 2, 0, false, false, 'crm', '', '', 'refused', 'refused-v1', 'customer.updated', '{"id": "refused", "name": "refused-v1", "version": 1}', NULL, NULL, 0);
INSERT INTO hookgate.records VALUES (1, '2027-01-05 20:15:58.249645+00', 3, 0, false, false, 'crm', '', '', 'unaudited', 'unaudited-v1', 'customer.updated', '{"id": "unaudited", "name": "unaudited-v1", "version": 1}', NULL, NULL, 0);
INSERT INTO hookgate.records VALUES (1, '2027-01-05 20:15:58.283677+00', 5, 0, false, false, 'crm', '', '', 'unmailed', 'unmailed-v1', 'customer.updated', '{"id": "unmailed", "name": "unmailed-v1", "version": 1}', NULL, NULL, 0);
INSERT INTO hookgate.records VALUES (5, '2027-01-05 20:15:58.417998+00', 1, 0, false, false, 'profiles', '', '', 'p', 'p-v5', 'customer.updated', '{"id": "p", "city": "Oslo", "name": "p-v5", "version": 5}', NULL, '{"base":null,"fields":{"city":[5,0],"id":[5,0],"name":[5,0],"version":[5,0]}}', 0);
INSERT INTO hookgate.records VALUES (9223372036854775807, '2027-01-05 20:16:01.237814+00', 7, 32767, true, false, 'crm', '', '', 'erased', 'hookgate:erase:253880719398abb4765a8de9b9c92d40', 'customer.updated', NULL, NULL, NULL, 9223372036854775807);
INSERT INTO hookgate.records VALUES (2, '2027-01-05 20:16:02.441455+00', 9, 0, false, false, 'crm', '', '', 'waiting', 'waiting-v2', 'customer.updated', '{"id": "waiting", "name": "waiting-v2", "version": 2}', NULL, NULL, 0);
INSERT INTO hookgate.table_fills VALUES ('crm', 'customers 7d8a7636ea5bb9a8', 16385, '{"","",unmailed}', true);
INSERT INTO hookgate.tallies VALUES ('2027-01-05 20:15:00+00', '2027-01-05 20:15:58.066257+00', 1, 1215, 15, 'crm', 'duplicate', 'kept-v5');
INSERT INTO hookgate.tallies VALUES ('2027-01-05 20:15:00+00', '2027-01-05 20:15:58.039082+00', 1, 1215, 15, 'crm', 'stale', 'kept-v1');
INSERT INTO hookgate.tallies VALUES ('2027-01-05 20:15:00+00', '2027-01-05 20:15:58.283677+00', 8, 1215, 15, 'crm', 'applied', 'unmailed-v1');
INSERT INTO hookgate.tallies VALUES ('2027-01-05 20:15:00+00', '2027-01-05 20:15:58.341982+00', 1, 1215, 15, 'crm', 'dead_letter', 'c494a6404e5ff43b7be3d572d797cd8d3d22afc98dc6a0a56d5b4a190e901a46');
INSERT INTO hookgate.tallies VALUES ('2027-01-05 20:15:00+00', '2027-01-05 20:15:58.417998+00', 2, 1215, 15, 'profiles', 'applied', 'p-v5');
INSERT INTO hookgate.tallies VALUES ('2027-01-05 20:16:00+00', '2027-01-05 20:16:02.441455+00', 2, 1216, 15, 'crm', 'applied', 'waiting-v2');
INSERT INTO hookgate.tallies VALUES ('2027-01-05 20:16:00+00', '2027-01-05 20:16:02.468807+00', 1, 1216, 15, 'notices', 'no_record', 'n-v1');
INSERT INTO public.audit VALUES ('kept-v5', 'applied');
INSERT INTO public.audit VALUES ('deleted-v1', 'applied');
INSERT INTO public.audit VALUES ('deleted-v5', 'applied');
INSERT INTO public.audit VALUES ('kept-v1', 'stale');
INSERT INTO public.audit VALUES ('erased-v1', 'applied');
INSERT INTO public.audit VALUES ('doomed-v1', 'applied');
INSERT INTO public.audit VALUES ('refused-v1', 'applied');
INSERT INTO public.audit VALUES ('unmailed-v1', 'applied');
INSERT INTO public.audit VALUES ('waiting-v1', 'applied');
INSERT INTO public.audit VALUES ('waiting-v2', 'applied');
INSERT INTO public.customers VALUES ('doomed', 'doomed-v1', 1);
INSERT INTO public.customers VALUES ('kept', 'kept-v5', 5);
INSERT INTO public.customers VALUES ('unaudited', 'unaudited-v1', 1);
INSERT INTO public.customers VALUES ('unmailed', 'unmailed-v1', 1);
INSERT INTO public.customers VALUES ('waiting', 'waiting-v2', 2);
SELECT pg_catalog.setval('hookgate.dead_letters_id_seq', 5, true);
SELECT pg_catalog.setval('hookgate.jobs_id_seq', 12, true);
ALTER TABLE ONLY hookgate.dead_letters
    ADD CONSTRAINT dead_letters_pkey PRIMARY KEY (id);
ALTER TABLE ONLY hookgate.dead_letters
    ADD CONSTRAINT dead_letters_source_event_id_step_key UNIQUE (source, event_id, step);
ALTER TABLE ONLY hookgate.events
    ADD CONSTRAINT events_pkey PRIMARY KEY (source, id);
ALTER TABLE ONLY hookgate.jobs
    ADD CONSTRAINT jobs_pkey PRIMARY KEY (chain, id);
ALTER TABLE ONLY hookgate.migrations
    ADD CONSTRAINT migrations_pkey PRIMARY KEY (version);
ALTER TABLE ONLY hookgate.offsets
    ADD CONSTRAINT offsets_pkey PRIMARY KEY (source, partition);
ALTER TABLE ONLY hookgate.pauses
    ADD CONSTRAINT pauses_pkey PRIMARY KEY (source);
ALTER TABLE ONLY hookgate.queues
    ADD CONSTRAINT queues_pkey PRIMARY KEY (source, name);
ALTER TABLE ONLY hookgate.records
    ADD CONSTRAINT records_pkey PRIMARY KEY (source, tenant, kind, id);
ALTER TABLE ONLY hookgate.table_fills
    ADD CONSTRAINT table_fills_pkey PRIMARY KEY (source, definition);
ALTER TABLE ONLY hookgate.tallies
    ADD CONSTRAINT tallies_pkey PRIMARY KEY (source, slot, shard, outcome);
ALTER TABLE ONLY public.customers
    ADD CONSTRAINT customers_pkey PRIMARY KEY (id);
CREATE INDEX dead_letters_of_record ON hookgate.dead_letters USING hash (((headers ->> 'ce_subject'::text)));
CREATE INDEX dead_letters_recent ON hookgate.dead_letters USING btree (failed_at);
CREATE INDEX events_by_day_and_record ON hookgate.events USING btree (date((received_at AT TIME ZONE 'UTC'::text)), hashtext(record_key), received_at) WHERE (record_key IS NOT NULL);
CREATE INDEX jobs_due ON hookgate.jobs USING btree (source, queue, run_at, id) WHERE (run_at IS NOT NULL);
