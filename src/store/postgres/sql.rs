//! A replica's statements. [`Database`](crate::store::fleet::Database) says what each must do.
//!
//! Each is planned once, perhaps while the tables are empty. So a row is fetched by a subquery on its whole key, and a
//! condition is written with `is true` where it would otherwise let the plan read through a partial index.

/// The columns from which [`RunColumns`](super::rows::RunColumns) is read.
macro_rules! run_columns {
    () => {
        "r.revision, outgate.version_of(r) as version, r.first_version, r.spec, r.env, r.answers, r.why"
    };
}

/// A replica that has applied the changes past a run's end will begin no chain for it.
macro_rules! is_ready {
    () => {
        "not exists (select from outgate.replicas where applied < r.revision)
         and not exists (select from outgate.chains where run = r.id and open is true)"
    };
}

macro_rules! endings {
    ($condition:expr) => {
        concat!(
            "select r.id, r.why, r.first_version, (select gap from outgate.state), r.stage = 'ended', ",
            is_ready!(),
            ", (
                select coalesce(json_agg(json_build_array(c.chain, coalesce(
                    (select line from outgate.log where (run, chain, seq) = (c.run, c.chain, c.seq)), ''))), '[]')::text
                from outgate.chains c where c.run = r.id)
            from outgate.runs r where outgate.check_view($1) and ",
            $condition
        )
    };
}

pub const ENTER: &str = "select * from outgate.enter($1, $2, $3, $4, $5)";

pub const RUNS: &str = concat!(
    "select coalesce(json_agg(r), '[]')::text from (select ",
    run_columns!(),
    " from outgate.runs r where id = any ($1)) r"
);

pub const RESTORE: &str = "select * from outgate.restore($1, $2::text::json, $3::text::json, $4)";

pub const RESTORE_LEASES: &str = "
    insert into outgate.leases as l (account, counter, replica, held, spent, round)
    select account, counter, $1, held, spent, $3
    from unnest($4::text[], $5::text[], $6::int8[], $7::int8[]) as c (account, counter, spent, held)
    where outgate.check_view($2)
    on conflict (account, counter, replica) do update
    set held = excluded.held, spent = excluded.spent, round = excluded.round where l.round < excluded.round";

/// A replica that was fenced since it entered is not registered again, since its chains may have been closed.
pub const CONFIRM: &str = "
    with next as (
        update outgate.state set revision = revision + 1 where outgate.admit($1, $2, $3)
        returning revision, timeline, pg_notify('outgate', '')
    ),
    confirmed as (
        insert into outgate.replicas (id, about, timeline, written) select $1, '', timeline, $4 from next
        on conflict (id) do update set timeline = excluded.timeline, written = excluded.written, seen = now()
    )
    select revision from next";

pub const BEAT: &str = "update outgate.replicas set seen = now() where id = $1 returning true";

pub const BEAT_WITH_PROGRESS: &str = "
    update outgate.replicas
    set seen = now(), followed = greatest(followed, $3), applied = greatest(applied, $4),
        written = case when written < $6 then written else greatest(written, $5) end
    where id = $1 and outgate.check_view($2) returning written >= $6";

pub const INTRODUCE: &str = "
    with me as (update outgate.replicas set about = $2 where id = $1 and about <> $2)
    select about from outgate.replicas where id <> $1 order by id";

pub const ANSWERING: &str = "select about from outgate.replicas where seen > now() - interval '2 s'";

/// The first reading has the live runs, those that hold an address, and the 100,000 that changed last. A chain whose
/// transaction id is yet to come was restored from another server, and has not just begun.
pub const FOLLOW: &str = concat!(
    "select json_build_object(
        'view', outgate.current_view(), 'revision', s.revision, 'gap', s.gap,
        'time', extract(epoch from clock_timestamp()), 'chains_cursor', pg_current_snapshot()::text,
        'runs', (select coalesce(json_agg(r), '[]') from (
            select ",
    run_columns!(),
    " from outgate.runs r where r.revision > $1 and (not $2 or stage <> 'ended' or client is not null
                or r.revision > coalesce((select revision from outgate.runs order by revision desc offset 100000 limit 1), 0))
            order by r.revision fetch first ($4::int8) rows with ties) r),
        'suspensions', (select coalesce(json_agg(e), '[]') from (
            select env, by is not null as is_suspended, coalesce(by, resumed_by, '') as by, coalesce(version, 0) as version
            from outgate.suspensions full join outgate.suspension_versions using (env)) e),
        'chains', (select coalesce(json_agg(c), '[]') from (
            select run, chain, replica from outgate.chains
            where $3::text is null and run in (select id from outgate.runs where stage = 'live' or stage = 'ending')
            union all
            select run, chain, replica from outgate.chains
            where xid >= pg_snapshot_xmin($3::text::pg_snapshot) and xid < pg_snapshot_xmax(pg_current_snapshot())
                and not pg_visible_in_snapshot(xid, $3::text::pg_snapshot)) c),
        'replicas', (select coalesce(json_agg(p), '[]') from (
            select id as name, greatest(followed, applied) as followed, seen > now() - interval '2 s' as is_answering,
                coalesce(timeline = s.timeline, true) as has_confirmed
            from outgate.replicas order by id) p)
    )::text from outgate.state s"
);

pub const CHANGE: &str = "select * from outgate.change($1, $2, $3, $4, $5::text::json)";

/// A chain with traffic is stored even if its run has a list already. The run then fails to verify, which is the truth.
/// A late chain without traffic is dropped, since it holds only the refusals that a fenced replica had counted.
/// The chains are sorted, so that a round which is sent again cannot deadlock with one that still runs.
pub const APPEND: &str = "
    with me as materialized (select outgate.admit($1, $2, $3)),
    batch as (
        select b.* from me, unnest(
            $4::text[], $5::text[], $6::int8[], $7::int8[], $8::text[], $9::text[], $10::text[], $11::text[], $12::bool[]
        ) as b (run, chain, first_seq, last_seq, lines, totals, why, about, has_traffic)
        where (b.has_traffic or (select stage from outgate.runs where id = b.run) is distinct from 'ended')
            and ($13 or b.first_seq = 1
                or b.first_seq - 1 = (select seq from outgate.chains c where c.run = b.run and c.chain = b.chain))
    ),
    chains as (
        insert into outgate.chains as c (run, chain, replica, seq, totals, open)
        select run, chain, $1, last_seq, totals, why is null from batch order by run, chain
        on conflict (run, chain) do update set seq = excluded.seq, totals = excluded.totals, open = excluded.open
        where c.open and c.seq < excluded.seq returning chain, run
    ),
    taken as (select * from batch join chains using (run, chain)),
    lines as (
        insert into outgate.log (run, chain, seq, line, xid)
        select run, chain, first_seq + n - 1, line, (select outgate.log_xid())
        from taken, unnest(string_to_array(lines, chr(10))) with ordinality as l (line, n)
        where line <> '' order by run, chain, n
        on conflict do nothing returning 1
    ),
    listed as (
        insert into outgate.listings as l (run, kind, env, labels, label_words, ended, why)
        select distinct on (run) run, about::json->>0, about::json->>1, about::json->>2, about::json->>3,
            case when about::json->>0 <> 'run' and why is not null then now() end, case when about::json->>0 <> 'run' then why end
        from taken where about is not null order by run
        on conflict (run) do update set env = excluded.env,
            ended = case when l.kind = 'run' then l.ended else excluded.ended end,
            why = case when l.kind = 'run' then l.why else excluded.why end
    ),
    over as (
        update outgate.listings l set ended = now(), why = t.why from taken t
        where l.run = t.run and t.why is not null and t.about is null and l.kind <> 'run'
    )
    select (select count(*) from lines) from me";

/// This does what [`APPEND`] would where no hole is allowed and each batch only continues a chain with traffic. Most
/// rounds are such, and cost the store less this way. A join by the chain's key could be planned to read every chain.
pub const CONTINUE: &str = "
    with me as materialized (select outgate.admit($1, $2, $3)),
    taken as (
        update outgate.chains c set seq = b.last_seq, totals = b.totals
        from (
            select b.*, (select ctid from outgate.chains where run = b.run and chain = b.chain) as place
            from me, unnest($4::text[], $5::text[], $6::int8[], $7::int8[], $8::text[], $9::text[])
                as b (run, chain, first_seq, last_seq, lines, totals)
            order by run, chain
        ) b
        where c.ctid = b.place and c.open is true and c.seq + 1 = b.first_seq
        returning c.run, c.chain, b.first_seq, b.lines
    ),
    lines as (
        insert into outgate.log (run, chain, seq, line, xid)
        select run, chain, first_seq + n - 1, line, (select outgate.log_xid())
        from taken, unnest(string_to_array(lines, chr(10))) with ordinality as l (line, n)
        where line <> '' order by n returning 1
    )
    select (select count(*) from lines) from me";

pub const LEASE: &str =
    "select * from outgate.lease($1, $3, $4, $5, $6, $7, $8, $9) where outgate.check_view($2)";

pub const SPENT_ELSEWHERE: &str = "
    select substr(account, 5), counter, sum(spent)::int8 from outgate.leases
    where account = any ($1) and replica <> $2 group by account, counter";

pub const FORGET_OLD_LEASES: &str = "
    delete from outgate.leases where case split_part(account, ' ', 1)
        when 'day' then split_part(account, ' ', 2)::int8 < extract(epoch from now())::int8 / 86400 - 1
        else not exists (select from outgate.runs where id = substr(account, 5) and stage <> 'ended') end";

pub const HAS_RUN: &str = "select from outgate.runs where id = $1";

pub const FENCE: &str = "
    with dead as (
        delete from outgate.replicas where seen < now() - make_interval(secs => $2) and outgate.check_view($1)
        returning timeline, pg_notify('outgate', '')
    )
    update outgate.state s set gap = revision where exists (select from dead where dead.timeline <> s.timeline)";

/// It steps through the index from one replica's name to the next, and so does not read every open chain.
pub const ABANDONED_CHAINS: &str = "
    with recursive writers (name) as (
        select min(replica) from outgate.chains where open
        union all
        select (select min(replica) from outgate.chains where open and replica > name) from writers where name is not null
    )
    select c.run, c.chain, c.seq, c.totals, l.line
    from outgate.chains c, lateral (select line from outgate.log where (run, chain, seq) = (c.run, c.chain, c.seq) limit 1) l
    where outgate.check_view($1) and c.open
        and c.replica = any (array(select name from writers where name not in (select id from outgate.replicas)))
    limit 100";

/// Of two replicas that try, one changes the chain's row, and only that one adds lines.
pub const CLOSE_CHAIN: &str = "
    with closed as (
        update outgate.chains set open = false, seq = seq + 2
        where outgate.check_view($5) and run = $1 and chain = $2 and seq = $3 and open is true returning 1
    ),
    over as (
        update outgate.listings set ended = now(), why = 'crashed' from closed where run = $1 and kind <> 'run'
        and not exists (select from outgate.chains where run = $1 and chain <> $2 and open is true)
    )
    insert into outgate.log (run, chain, seq, line)
    select $1, $2, $3 + n, line from closed, unnest($4::text[]) with ordinality as l (line, n) order by n";

pub const ENDING: &str = endings!("r.id = $2 and r.stage <> 'live'");
pub const READY_ENDINGS: &str =
    endings!(concat!("r.stage = 'ending' and ", is_ready!(), " order by r.id limit 32"));

pub const CLOSE_RUNS: &str = "
    with closed as (
        update outgate.runs set stage = 'ended', answers = '{}' where outgate.check_view($1) and id in (
            select id from outgate.runs where id = any ($2) and stage = 'ending' for update skip locked)
        returning id, why
    ),
    over as (update outgate.listings set ended = now(), why = closed.why from closed where run = closed.id),
    spent as (delete from outgate.leases using closed where account = 'run ' || closed.id)
    insert into outgate.log (run, chain, seq, line, xid)
    select id, chain, 1, line, (select outgate.log_xid())
    from closed join unnest($2::text[], $3::text[], $4::text[]) as l (id, chain, line) using (id)";

pub const LEAVE: &str = "delete from outgate.replicas where id = $1 and outgate.check_view($2) returning pg_notify('outgate', '')::text";

pub const AGREE_ON: &str = "
    insert into outgate.secrets (name, value) values ($1, $2)
    on conflict (name) do update set name = $1 returning value";
