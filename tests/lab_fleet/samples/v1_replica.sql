-- The statements of a replica of schema 1. Never change them.
prepare register as insert into outgate.replicas (id, about) values ($1, '') on conflict do nothing;
prepare beat (text, int8, text) as
    with me as (update outgate.replicas set seen = now(), applied = greatest(applied, $2), about = $3 where id = $1 returning 1)
    select array(select about from outgate.replicas where id <> $1 order by id) from me;
prepare changes (int8, bool, int8, int8) as
    select r.revision, spec, env, answers, why from outgate.runs r, outgate.state s
    where r.revision > $1 and (not $2 or stage = 'live' or client is not null or r.revision > s.revision - $3)
    order by r.revision limit $4;
prepare stop (text, text) as
    with next as (update outgate.state set revision = revision + 1 returning revision, pg_notify('outgate', ''))
    update outgate.runs set revision = next.revision, stage = 'ending', why = $2 from next where id = $1 and stage = 'live' returning 1;
prepare suspend (text, text) as
    with next as (update outgate.state set revision = revision + 1 returning revision, pg_notify('outgate', ''))
    insert into outgate.suspensions (env, by) select $1, $2 from next on conflict do nothing;
prepare resume (text) as
    with next as (update outgate.state set revision = revision + 1 returning revision, pg_notify('outgate', ''))
    delete from outgate.suspensions using next where env = $1;
