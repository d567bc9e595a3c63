-- Keys are spread over the whole space that new events fall in, and come in order to save time.
-- Ordered inserts would pack the index; random ones, as in real life, leave it about 70% full.
-- Times cover 40 days, as they do in a ledger that has reached its full size.
alter index hookgate.events_pkey set (fillfactor = 70);

insert into hookgate.events
    (received_at, raw_offset, raw_partition, source, id, type, record_key, outcome)
select now() - n % 40 * interval '1 day', n, n % 12, 'crm0',
       'evt_' || digits, 'invoice.updated', 'rec_' || digits, 'applied'
from (select generate_series(0, :rows - 1) n) numbers,
     lateral (select lpad(to_hex(n * ((1::int8 << 60) / :rows)), 15, '0') || '000000000' digits) key;

alter index hookgate.events_pkey reset (fillfactor);
