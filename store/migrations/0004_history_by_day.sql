-- Every insert pays for this index. The day confines inserts to a part of it that fits in memory,
-- and a hash keeps the entries small and quick to compare.
create index if not exists events_by_day_and_record
    on hookgate.events (date(received_at at time zone 'UTC'), hashtext(record_key), received_at)
    where record_key is not null;
drop index hookgate.events_of_record;
