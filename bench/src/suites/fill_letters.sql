-- Dead letters of the step `record`, each for a new record. Their number also keeps rounds apart.
insert into hookgate.dead_letters (received_at, source, event_id, step, reason, headers, body)
select now(), source, key, 'record', 'refused',
       jsonb_build_object('ce_id', key, 'ce_type', event_type, 'ce_time', now(), 'ce_subject', key,
                          'ce_recordversion', '1', 'hookgate', '1 snapshot counter 0 '),
       convert_to(state::text, 'utf8')
from hookgate.records, md5(id || ':round') key limit :round
