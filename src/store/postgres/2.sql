-- Version 2. The release that made version 1 can use it, and leaves the new columns at their defaults.

-- A publication cannot replicate updates to a table without a key.
alter table outgate.version add one boolean primary key default true check (one);

alter table outgate.state
    add one boolean primary key default true check (one),
    -- This tells one store from another. A dump keeps it.
    add id bigint not null default floor(random() * 1e15),
    -- Within one timeline no commit is lost.
    add timeline text not null default gen_random_uuid(),
    -- The timeline began on this server.
    add server text,
    -- The runs that had started by this revision may lack records.
    add gap bigint not null default 0,
    -- A run of a version up to this one may be missing because it was pruned.
    add pruned bigint not null default 0,
    -- This is added to `log.xid`, so that later lines sort later even on a server whose transaction ids are lower.
    add xid_offset bigint not null default 0;

alter table outgate.replicas
    -- The replica has put back all that it remembers in this timeline. It is null for a replica of version 1.
    add timeline text,
    add followed bigint not null default 0,
    add written bigint not null default 0;

alter table outgate.runs
    add first_version bigint not null default 0,
    -- A row that was put back at the revision `restored_at` still has the version `restored_version`.
    add restored_at bigint,
    add restored_version bigint;

-- A row stays after a resumption, so that a replica can tell that from a suspension which a failover has lost.
create table outgate.suspension_versions (env text primary key, version bigint not null, resumed_by text);
insert into outgate.suspension_versions select env, revision from outgate.suspensions, outgate.state;

-- This gives a version to what a replica of version 1 suspends or resumes.
create function outgate.note_suspension() returns trigger language plpgsql as $$
begin
    insert into outgate.suspension_versions select coalesce(new.env, old.env), revision from outgate.state
        on conflict (env) do update set version = excluded.version, resumed_by = null;
    return null;
end $$;
create trigger note_suspension after insert or delete on outgate.suspensions
    for each row execute function outgate.note_suspension();

-- By this the replicas follow which chains have begun.
alter table outgate.chains add xid xid8;
alter table outgate.chains alter xid set default pg_current_xact_id();
create index on outgate.chains (xid) where xid is not null;

create function outgate.version_of(run outgate.runs) returns bigint language sql immutable
    as 'select case when run.restored_at = run.revision then run.restored_version else run.revision end';

-- The functions that every commit calls are in PL/pgSQL, which keeps its plans.
create function outgate.log_xid() returns xid8 language plpgsql as $$
begin
    return (select (pg_current_xact_id()::text::bigint + xid_offset)::text::xid8 from outgate.state);
end $$;
alter table outgate.log alter xid set default outgate.log_xid();

-- This changes when a standby is promoted or a dump is restored elsewhere, and not at a restart. Where a service
-- withholds those facts, every restart counts.
create function outgate.server() returns text language plpgsql as $$
begin
    return (select system_identifier from pg_control_system()) || '/' || left(pg_walfile_name(pg_current_wal_lsn()), 8);
exception when others then
    return extract(epoch from pg_postmaster_start_time());
end $$;

-- If the log has transaction ids that are yet to come, it was restored from another server.
update outgate.state set server = outgate.server()
    where not exists (select from outgate.log where xid > pg_snapshot_xmax(pg_current_snapshot()));

create function outgate.current_view() returns text language plpgsql stable as $$
begin
    return (select timeline || ' ' || extract(epoch from pg_postmaster_start_time()) from outgate.state);
end $$;

create function outgate.check_view(my_view text) returns boolean language plpgsql stable as $$
begin
    if my_view is distinct from outgate.current_view() then
        raise 'the store has restarted, or has lost commits' using errcode = 'OG001';
    end if;
    return true;
end $$;

-- The lock on the replica's row keeps it from being fenced until the statement has committed.
create function outgate.admit(me text, my_view text, is_recovering boolean) returns boolean language plpgsql as $$
begin
    perform outgate.check_view(my_view);
    perform from outgate.replicas where id = me for key share;
    if not found and not is_recovering then
        raise 'the replica is fenced' using errcode = 'OG002';
    end if;
    return true;
end $$;

-- A new timeline moves each counter up to the clock's microseconds, past any value that a lost commit had.
create function outgate.enter(me text, my_timeline text, my_revision bigint, my_written bigint, has_seen_loss boolean)
returns table (timeline text, view text, revision bigint, written bigint, replicas text[]) language plpgsql as $$
#variable_conflict use_column
declare
    leap bigint := extract(epoch from clock_timestamp()) * 1e6;
    stored_written bigint := (select written from outgate.replicas where id = me);
    newest_xid bigint := (select xid::text::bigint from outgate.log l order by l.xid desc limit 1);
begin
    update outgate.state set
        timeline = gen_random_uuid(),
        server = outgate.server(),
        revision = greatest(revision, my_revision, leap) + 1,
        -- A replica of version 1 writes nothing again.
        gap = case when exists (select from outgate.replicas r where r.timeline is null) then greatest(revision, leap) else gap end,
        xid_offset = greatest(
            xid_offset,
            greatest(leap, newest_xid + 1) - pg_snapshot_xmin(pg_current_snapshot())::text::bigint)
    where server is distinct from outgate.server() or revision < my_revision
        or newest_xid >= pg_snapshot_xmax(pg_current_snapshot())::text::bigint + xid_offset
        or timeline = my_timeline and (has_seen_loss or stored_written < my_written);
    if found then
        -- Logical replication does not carry sequences over.
        perform setval(pg_get_serial_sequence('outgate.log', 'id'),
            greatest(leap, nextval(pg_get_serial_sequence('outgate.log', 'id'))));
        perform pg_notify('outgate', '');
    end if;
    return query select timeline, outgate.current_view(), revision, stored_written, array(select id from outgate.replicas)
        from outgate.state;
end $$;

create function outgate.set_suspension(the_env text, is_suspended boolean, actor text, the_version bigint)
returns void language sql as $$
    delete from outgate.suspensions where env = the_env and not is_suspended;
    insert into outgate.suspensions (env, by) select the_env, actor where is_suspended on conflict do nothing;
    insert into outgate.suspension_versions (env, version, resumed_by)
        values (the_env, the_version, case when not is_suspended then actor end)
        on conflict (env) do update set version = excluded.version, resumed_by = excluded.resumed_by;
$$;

-- Gives a row for each change. One that was not applied has the version that its run was found to have.
-- Without `is true`, a plan may look for the run by reading through the index of all live runs.
create function outgate.change(me text, my_view text, my_revision bigint, deadline float8, changes json)
returns table (is_applied boolean, at_version bigint) language plpgsql as $$
declare
    latest bigint;
    c record;
begin
    perform set_config('lock_timeout', greatest(1, (deadline - extract(epoch from clock_timestamp())) * 1000)::int::text, true);
    select revision into latest from outgate.state for update;
    perform outgate.admit(me, my_view, false);
    if latest < my_revision then
        raise 'the store has lost commits' using errcode = 'OG001';
    end if;
    for c in select * from json_to_recordset(changes)
        as (kind text, id text, token text, client text, env text, spec text, answers text, version bigint, why text, by text)
    loop
        case c.kind
        when 'start' then
            insert into outgate.runs (id, revision, first_version, client, env, spec, answers)
                select c.id, latest + 1, latest + 1, c.client, c.env, c.spec, c.answers
                where not exists (select from outgate.listings where run = c.id) on conflict do nothing;
        when 'update' then
            update outgate.runs r set revision = latest + 1, env = c.env, answers = c.answers
                where id = c.id and (stage = 'live') is true and outgate.version_of(r) = c.version;
        when 'end' then
            update outgate.runs set revision = latest + 1, stage = 'ending', why = c.why
                where id = c.id and (stage = 'live') is true and strpos(spec, c.token) > 0;
        else
            perform outgate.set_suspension(c.env, c.kind = 'suspend', c."by", latest + 1);
        end case;
        is_applied := found;
        if is_applied then
            latest := latest + 1;
            at_version := latest;
        else
            at_version := (select outgate.version_of(r) from outgate.runs r where id = c.id and strpos(spec, c.token) > 0);
        end if;
        return next;
    end loop;
    update outgate.state set revision = latest where revision <> latest;
    if found then
        perform pg_notify('outgate', '');
    end if;
    if extract(epoch from clock_timestamp()) > deadline then
        raise 'the change came too late' using errcode = 'lock_not_available';
    end if;
end $$;

-- Each row that is put back gets a new revision, so that every replica follows it.
create function outgate.restore(my_view text, my_runs json, my_suspensions json, my_gap bigint,
    out changes bigint, out refused text[]) language plpgsql as $$
declare
    s outgate.state;
    latest bigint;
    c record;
begin
    select * into s from outgate.state for update;
    perform outgate.check_view(my_view);
    latest := s.revision;
    refused := '{}';
    for c in select * from json_to_recordset(my_runs)
        as (id text, token text, client text, env text, spec text, answers text, version bigint, first_version bigint, why text)
    loop
        if exists (select from outgate.runs where id = c.id and strpos(spec, c.token) > 0) then
            update outgate.runs r set revision = latest + 1, restored_at = latest + 1, restored_version = c.version,
                    stage = case when c.why is null then 'live' else 'ending' end, why = c.why, env = c.env, answers = c.answers
                where id = c.id and (stage = 'live') is true and (c.why is not null or outgate.version_of(r) < c.version);
        else
            insert into outgate.runs (id, revision, restored_at, restored_version, first_version, stage, why, client, env, spec, answers)
                select c.id, latest + 1, latest + 1, c.version, c.first_version,
                    case when c.why is null then 'live' else 'ending' end, c.why, c.client, c.env, c.spec, c.answers
                where c.version > s.pruned on conflict do nothing;
            refused := refused || case when not found then array[c.id] end;
        end if;
        latest := latest + found::int;
    end loop;
    for c in select * from json_to_recordset(my_suspensions) as (env text, is_suspended boolean, by text, version bigint) loop
        if c.version > coalesce((select version from outgate.suspension_versions where env = c.env), 0) then
            perform outgate.set_suspension(c.env, c.is_suspended, c."by", c.version);
            latest := latest + 1;
        end if;
    end loop;
    changes := latest - s.revision;
    update outgate.state set revision = latest, gap = greatest(gap, my_gap);
end $$;
