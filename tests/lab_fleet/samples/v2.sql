SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
CREATE SCHEMA outgate;
CREATE FUNCTION outgate.admit(me text, my_view text, is_recovering boolean) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
begin
    perform outgate.check_view(my_view);
    perform from outgate.replicas where id = me for key share;
    if not found and not is_recovering then
        raise 'the replica is fenced' using errcode = 'OG002';
    end if;
    return true;
end $$;
CREATE FUNCTION outgate.change(me text, my_view text, my_revision bigint, deadline double precision, changes json) RETURNS TABLE(is_applied boolean, at_version bigint)
    LANGUAGE plpgsql
    AS $$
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
                where id = c.id and stage = 'live' and outgate.version_of(r) = c.version;
        when 'end' then
            update outgate.runs set revision = latest + 1, stage = 'ending', why = c.why
                where id = c.id and stage = 'live' and strpos(spec, c.token) > 0;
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
CREATE FUNCTION outgate.check_view(my_view text) RETURNS boolean
    LANGUAGE plpgsql STABLE
    AS $$
begin
    if my_view is distinct from outgate.current_view() then
        raise 'the store has restarted, or has lost commits' using errcode = 'OG001';
    end if;
    return true;
end $$;
CREATE FUNCTION outgate.current_view() RETURNS text
    LANGUAGE plpgsql STABLE
    AS $$
begin
    return (select timeline || ' ' || extract(epoch from pg_postmaster_start_time()) from outgate.state);
end $$;
CREATE FUNCTION outgate.enter(me text, my_timeline text, my_revision bigint, my_written bigint, has_seen_loss boolean) RETURNS TABLE(timeline text, view text, revision bigint, written bigint, replicas text[])
    LANGUAGE plpgsql
    AS $$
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
CREATE FUNCTION outgate.lease(me text, this_round bigint, accounts text[], counters text[], spents bigint[], floors bigint[], wants bigint[], budgets bigint[]) RETURNS TABLE(granted bigint, spent_elsewhere bigint)
    LANGUAGE plpgsql
    AS $$
declare
    held_elsewhere bigint;
begin
    perform from outgate.replicas where id = me for key share;
    if not found then return; end if;
    for i in 1 .. cardinality(accounts) loop
        perform pg_advisory_xact_lock(hashtextextended(accounts[i], 0));
        -- Nobody knows how much of its lease a dead replica has spent, so all of it counts.
        select coalesce(sum(l.held), 0), coalesce(sum(case when r.id is null then l.held else l.spent end), 0)
            into held_elsewhere, spent_elsewhere
            from outgate.leases l left join outgate.replicas r on r.id = l.replica
            where l.account = accounts[i] and l.counter = counters[i] and l.replica <> me;
        granted := greatest(floors[i], least(wants[i], budgets[i] - held_elsewhere));
        -- A call that its replica had given up on must not undo a later one.
        insert into outgate.leases as l (account, counter, replica, held, spent, round)
            values (accounts[i], counters[i], me, granted, spents[i], this_round)
            on conflict (account, counter, replica) do update
            set held = excluded.held, spent = excluded.spent, round = excluded.round where l.round < excluded.round;
        return next;
    end loop;
end $$;
CREATE FUNCTION outgate.log_xid() RETURNS xid8
    LANGUAGE plpgsql
    AS $$
begin
    return (select (pg_current_xact_id()::text::bigint + xid_offset)::text::xid8 from outgate.state);
end $$;
CREATE FUNCTION outgate.note_suspension() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
begin
    insert into outgate.suspension_versions select coalesce(new.env, old.env), revision from outgate.state
        on conflict (env) do update set version = excluded.version, resumed_by = null;
    return null;
end $$;
CREATE FUNCTION outgate.restore(my_view text, my_runs json, my_suspensions json, my_gap bigint, OUT changes bigint, OUT refused text[]) RETURNS record
    LANGUAGE plpgsql
    AS $$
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
                where id = c.id and stage = 'live' and (c.why is not null or outgate.version_of(r) < c.version);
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
CREATE FUNCTION outgate.server() RETURNS text
    LANGUAGE plpgsql
    AS $$
begin
    return (select system_identifier from pg_control_system()) || '/' || left(pg_walfile_name(pg_current_wal_lsn()), 8);
exception when others then
    return extract(epoch from pg_postmaster_start_time());
end $$;
CREATE FUNCTION outgate.set_suspension(the_env text, is_suspended boolean, actor text, the_version bigint) RETURNS void
    LANGUAGE sql
    AS $$
    delete from outgate.suspensions where env = the_env and not is_suspended;
    insert into outgate.suspensions (env, by) select the_env, actor where is_suspended on conflict do nothing;
    insert into outgate.suspension_versions (env, version, resumed_by)
        values (the_env, the_version, case when not is_suspended then actor end)
        on conflict (env) do update set version = excluded.version, resumed_by = excluded.resumed_by;
$$;
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE outgate.runs (
    id text NOT NULL,
    revision bigint NOT NULL,
    stage text DEFAULT 'live'::text NOT NULL,
    why text,
    client text,
    env text NOT NULL,
    spec text NOT NULL,
    answers text DEFAULT '{}'::text NOT NULL,
    first_version bigint DEFAULT 0 NOT NULL,
    restored_at bigint,
    restored_version bigint,
    CONSTRAINT runs_stage_check CHECK ((stage = ANY (ARRAY['live'::text, 'ending'::text, 'ended'::text])))
);
CREATE FUNCTION outgate.version_of(run outgate.runs) RETURNS bigint
    LANGUAGE sql IMMUTABLE
    AS $$select case when run.restored_at = run.revision then run.restored_version else run.revision end$$;
CREATE TABLE outgate.chains (
    run text NOT NULL,
    chain text NOT NULL,
    replica text NOT NULL,
    seq bigint NOT NULL,
    totals text NOT NULL,
    open boolean NOT NULL,
    xid xid8 DEFAULT pg_current_xact_id()
);
CREATE TABLE outgate.leases (
    account text NOT NULL,
    counter text NOT NULL,
    replica text NOT NULL,
    held bigint NOT NULL,
    spent bigint NOT NULL,
    round bigint NOT NULL
);
CREATE TABLE outgate.listings (
    run text NOT NULL,
    kind text NOT NULL,
    env text DEFAULT ''::text NOT NULL,
    labels text DEFAULT '{}'::text NOT NULL,
    label_words text DEFAULT ''::text NOT NULL,
    started timestamp with time zone DEFAULT now() NOT NULL,
    ended timestamp with time zone,
    why text
);
CREATE TABLE outgate.log (
    run text NOT NULL,
    chain text NOT NULL,
    seq bigint NOT NULL,
    line text NOT NULL,
    vouches_for text,
    id bigint NOT NULL,
    xid xid8 DEFAULT outgate.log_xid() NOT NULL,
    stored timestamp with time zone DEFAULT now() NOT NULL
);
ALTER TABLE outgate.log ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME outgate.log_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE outgate.replicas (
    id text NOT NULL,
    about text NOT NULL,
    applied bigint DEFAULT 0 NOT NULL,
    seen timestamp with time zone DEFAULT now() NOT NULL,
    timeline text,
    followed bigint DEFAULT 0 NOT NULL,
    written bigint DEFAULT 0 NOT NULL
);
CREATE TABLE outgate.secrets (
    name text NOT NULL,
    value text NOT NULL
);
CREATE TABLE outgate.state (
    revision bigint NOT NULL,
    one boolean DEFAULT true NOT NULL,
    id bigint DEFAULT floor((random() * ('1000000000000000'::numeric)::double precision)) NOT NULL,
    timeline text DEFAULT gen_random_uuid() NOT NULL,
    server text,
    gap bigint DEFAULT 0 NOT NULL,
    pruned bigint DEFAULT 0 NOT NULL,
    xid_offset bigint DEFAULT 0 NOT NULL,
    CONSTRAINT state_one_check CHECK (one)
);
CREATE TABLE outgate.suspension_versions (
    env text NOT NULL,
    version bigint NOT NULL,
    resumed_by text
);
CREATE TABLE outgate.suspensions (
    env text NOT NULL,
    by text NOT NULL
);
CREATE TABLE outgate.version (
    version integer NOT NULL,
    oldest integer NOT NULL,
    one boolean DEFAULT true NOT NULL,
    CONSTRAINT version_one_check CHECK (one)
);
COPY outgate.chains (run, chain, replica, seq, totals, open, xid) FROM stdin;
stopped	e9a84760	0b765f05523b	2	{"allowed":0,"denied":0,"errors":0,"suppressed":0,"bytes_up":0,"bytes_down":0}	f	741
live	4f07f145	0b765f05523b	5	{"allowed":1,"denied":0,"errors":0,"suppressed":0,"bytes_up":5000,"bytes_down":0}	f	733
20270104-113908-5e6eb3f0dae0	3a1195e1	0b765f05523b	6	{"allowed":0,"denied":0,"errors":0,"suppressed":0,"bytes_up":0,"bytes_down":0}	f	728
\.
COPY outgate.leases (account, counter, replica, held, spent, round) FROM stdin;
run live	upload	0b765f05523b	5000	5000	2
\.
COPY outgate.listings (run, kind, env, labels, label_words, started, ended, why) FROM stdin;
live	run	default	{"team":"blue"}	team=blue\n	2027-01-04 11:39:08.630222+00	\N	\N
stopped	run	default	{}		2027-01-04 11:39:08.698304+00	2027-01-04 11:39:08.756775+00	stopped
20270104-113908-5e6eb3f0dae0	process		{}		2027-01-04 11:39:08.555421+00	2027-01-04 11:39:08.8776+00	shutdown
\.
COPY outgate.log (run, chain, seq, line, vouches_for, id, xid, stored) FROM stdin;
20270104-113908-5e6eb3f0dae0	3a1195e1	1	{"v":1,"time":"2027-01-04T11:39:08.516901Z","run":"20270104-113908-5e6eb3f0dae0","chain":"3a1195e1","seq":1,"event":"run_start","replica":"0b765f05523b","version":"0.1.0","kind":"process","labels":{},"policy":"87905ae2e994","in_force":{"version":1,"listen":["127.0.0.1:0"],"metrics":"127.0.0.1:0","control":"/tmp/outgate-zUOuU9/control.sock","store":{"url":"postgres://postgres@127.0.0.1:36989/outgate","tls":false},"log":{"stdout":false,"sync":false,"segment":"256MiB"},"dns":{"servers":["127.0.0.1:46321"],"hosts":{"ok.example.test":["127.0.0.1"],"ok2.example.test":["127.0.0.1"]},"timeout":"5s"},"tls":{"trust":[]},"timeouts":{"head":"30s","connect":"10s","drain":"8s"},"block":[],"environments":{"default":{"clients":[],"mode":"enforce","ports":[80,443],"allow":[],"deny":[],"exceptions":[{"host":"ok.example.test","source":"policy.yaml:2","addresses":["127.0.0.1/32"],"ports":[38623],"owner":"tests","reason":"a test origin","expires":"2999-01-02T00:00:00Z"}],"limits":{"connections":1024,"requests_per_second":1000,"idle":"30m","log":"1GiB","upload":"8KiB"},"inspect":[]},"paused":{"clients":[],"mode":"enforce","ports":[80,443],"allow":[],"deny":[],"exceptions":[],"limits":{"connections":1024,"requests_per_second":1000,"idle":"30m","log":"1GiB"},"inspect":[]}}},"listen":["127.0.0.1:35803"],"prev":"0000000000000000000000000000000000000000000000000000000000000000"}	\N	1	728	2027-01-04 11:39:08.555421+00
live	4f07f145	1	{"v":1,"time":"2027-01-04T11:39:08.629498Z","run":"live","chain":"4f07f145","seq":1,"event":"run_start","replica":"0b765f05523b","version":"0.1.0","kind":"run","labels":{"team":"blue"},"policy":"f8d3576d0a18","in_force":{"version":1,"listen":["127.0.0.1:0"],"metrics":"127.0.0.1:0","control":"/tmp/outgate-zUOuU9/control.sock","store":{"url":"postgres://postgres@127.0.0.1:36989/outgate","tls":false},"log":{"stdout":false,"sync":false,"segment":"256MiB"},"dns":{"servers":["127.0.0.1:46321"],"hosts":{"ok.example.test":["127.0.0.1"],"ok2.example.test":["127.0.0.1"]},"timeout":"5s"},"tls":{"trust":[]},"timeouts":{"head":"30s","connect":"10s","drain":"8s"},"block":[],"environments":{"default":{"clients":[],"mode":"enforce","ports":[80,443],"allow":[],"deny":[],"exceptions":[{"host":"ok.example.test","source":"policy.yaml:2","addresses":["127.0.0.1/32"],"ports":[38623],"owner":"tests","reason":"a test origin","expires":"2999-01-02T00:00:00Z"}],"limits":{"connections":1024,"requests_per_second":1000,"idle":"30m","log":"1GiB","upload":"8KiB"},"inspect":[]}}},"env":"default","expires":"2027-01-05T11:39:08.601821Z","prev":"0000000000000000000000000000000000000000000000000000000000000000"}	\N	2	733	2027-01-04 11:39:08.630222+00
20270104-113908-5e6eb3f0dae0	3a1195e1	2	{"v":1,"time":"2027-01-04T11:39:08.634381Z","run":"20270104-113908-5e6eb3f0dae0","chain":"3a1195e1","seq":2,"event":"control","action":"run_start","subject":"live","env":"default","by":"root","prev":"27abc818e9bb53a2151e53ca1d346ac894fe7a91214f586ab14608af4d970186"}	\N	3	735	2027-01-04 11:39:08.634733+00
live	4f07f145	2	{"v":1,"time":"2027-01-04T11:39:08.657121Z","run":"live","chain":"4f07f145","seq":2,"event":"decision","id":1,"env":"default","client":"127.0.0.1:55724","method":"CONNECT","host":"ok.example.test","port":38623,"verdict":"allow","reason":"ALLOWED_BY_EXCEPTION","rule":"policy.yaml:2","address":"127.0.0.1","protocol":"tls","policy":"f8d3576d0a18","prev":"ba2a7f91db3bc4ce6683333ebe2322c552e765145cd7398c0322f6f3baa76ff3"}	\N	4	738	2027-01-04 11:39:08.657816+00
live	4f07f145	3	{"v":1,"time":"2027-01-04T11:39:08.689489Z","run":"live","chain":"4f07f145","seq":3,"event":"close","id":1,"host":"ok.example.test","port":38623,"bytes_up":5000,"bytes_down":0,"duration_ms":32,"reason":"CLOSED","prev":"9d7305262c52dcf0f4b023e0601197746ba9688bfcb39684697919ceb4be54e5"}	\N	5	741	2027-01-04 11:39:08.698304+00
stopped	e9a84760	1	{"v":1,"time":"2027-01-04T11:39:08.697766Z","run":"stopped","chain":"e9a84760","seq":1,"event":"run_start","replica":"0b765f05523b","version":"0.1.0","kind":"run","labels":{},"policy":"f8d3576d0a18","in_force":{"version":1,"listen":["127.0.0.1:0"],"metrics":"127.0.0.1:0","control":"/tmp/outgate-zUOuU9/control.sock","store":{"url":"postgres://postgres@127.0.0.1:36989/outgate","tls":false},"log":{"stdout":false,"sync":false,"segment":"256MiB"},"dns":{"servers":["127.0.0.1:46321"],"hosts":{"ok.example.test":["127.0.0.1"],"ok2.example.test":["127.0.0.1"]},"timeout":"5s"},"tls":{"trust":[]},"timeouts":{"head":"30s","connect":"10s","drain":"8s"},"block":[],"environments":{"default":{"clients":[],"mode":"enforce","ports":[80,443],"allow":[],"deny":[],"exceptions":[{"host":"ok.example.test","source":"policy.yaml:2","addresses":["127.0.0.1/32"],"ports":[38623],"owner":"tests","reason":"a test origin","expires":"2999-01-02T00:00:00Z"}],"limits":{"connections":1024,"requests_per_second":1000,"idle":"30m","log":"1GiB","upload":"8KiB"},"inspect":[]}}},"env":"default","expires":"2027-01-05T11:39:08.69067Z","prev":"0000000000000000000000000000000000000000000000000000000000000000"}	\N	6	741	2027-01-04 11:39:08.698304+00
20270104-113908-5e6eb3f0dae0	3a1195e1	3	{"v":1,"time":"2027-01-04T11:39:08.705380Z","run":"20270104-113908-5e6eb3f0dae0","chain":"3a1195e1","seq":3,"event":"control","action":"run_start","subject":"stopped","env":"default","by":"root","prev":"20cd84cd568181916f418a8997f9156f2b786c120647ad6c431ed28bbab1be20"}	\N	7	743	2027-01-04 11:39:08.706009+00
20270104-113908-5e6eb3f0dae0	3a1195e1	4	{"v":1,"time":"2027-01-04T11:39:08.724142Z","run":"20270104-113908-5e6eb3f0dae0","chain":"3a1195e1","seq":4,"event":"control","action":"run_stop","subject":"stopped","env":"default","by":"root","prev":"381dc37f1b5aee0a41562e4811e87ac753166ea69ae5880f84e49c00d260d92d"}	\N	8	746	2027-01-04 11:39:08.73015+00
stopped	e9a84760	2	{"v":1,"time":"2027-01-04T11:39:08.729702Z","run":"stopped","chain":"e9a84760","seq":2,"event":"run_end","why":"stopped","totals":{"allowed":0,"denied":0,"errors":0,"suppressed":0,"bytes_up":0,"bytes_down":0},"prev":"1fd13dd351626d3a5dd7362d740eb038d63f6c2080939a512a86a90ccab39e57"}	\N	9	746	2027-01-04 11:39:08.73015+00
stopped	bcfc357f	1	{"v":1,"time":"2027-01-04T11:39:08.753408Z","run":"stopped","chain":"bcfc357f","seq":1,"event":"control","action":"chain_list","why":"stopped","totals":{"allowed":0,"denied":0,"errors":0,"suppressed":0,"bytes_up":0,"bytes_down":0},"chains":[{"chain":"e9a84760","head":"4600a8d35e75fc036183c1d93be52e0b6c606dea76c35e11651565cb62da99ec"}],"prev":"0000000000000000000000000000000000000000000000000000000000000000"}	\N	10	749	2027-01-04 11:39:08.756775+00
20270104-113908-5e6eb3f0dae0	3a1195e1	5	{"v":1,"time":"2027-01-04T11:39:08.795316Z","run":"20270104-113908-5e6eb3f0dae0","chain":"3a1195e1","seq":5,"event":"control","action":"env_suspend","env":"paused","by":"root","prev":"fef49232c7e799172dd1cc35bcdf900c513f662d4a0532cabf1ba0dccfa10edf"}	\N	11	752	2027-01-04 11:39:08.803508+00
live	4f07f145	4	{"v":1,"time":"2027-01-04T11:39:08.846991Z","run":"live","chain":"4f07f145","seq":4,"event":"control","action":"grant","grant":"e64d8b54ba","rule":"ok2.example.test","reason":"a sample","by":"root","given":"2027-01-04T11:39:08.846863Z","prev":"247e1d5548355b4c27fade504d1e9b10a97810141798cd287ebc3f81ce19d056"}	\N	12	754	2027-01-04 11:39:08.8475+00
live	4f07f145	5	{"v":1,"time":"2027-01-04T11:39:08.865433Z","run":"live","chain":"4f07f145","seq":5,"event":"run_end","why":"shutdown","totals":{"allowed":1,"denied":0,"errors":0,"suppressed":0,"bytes_up":5000,"bytes_down":0},"prev":"5656af1e28f333f683c8a04540fcb2cc17cfe3822dee920b49318376569ba2c9"}	\N	13	759	2027-01-04 11:39:08.872817+00
20270104-113908-5e6eb3f0dae0	3a1195e1	6	{"v":1,"time":"2027-01-04T11:39:08.877124Z","run":"20270104-113908-5e6eb3f0dae0","chain":"3a1195e1","seq":6,"event":"run_end","why":"shutdown","totals":{"allowed":0,"denied":0,"errors":0,"suppressed":0,"bytes_up":0,"bytes_down":0},"prev":"505dea098f8a70187f9b904230df3bf21e8d7a46ce6ed0562906dea8987f3f7b"}	\N	14	760	2027-01-04 11:39:08.8776+00
\.
COPY outgate.replicas (id, about, applied, seen, timeline, followed, written) FROM stdin;
\.
COPY outgate.runs (id, revision, stage, why, client, env, spec, answers, first_version, restored_at, restored_version) FROM stdin;
stopped	4	ended	stopped	\N	default	{"run":"stopped","token_sha256":"bc8a437f8ffcf3ef6e34540f18fbb7ad49154cebcc7309979cc5b727657e9030","started":"2027-01-04T11:39:08.69067Z","expires":"2027-01-05T11:39:08.69067Z","client":null,"labels":{}}	{}	3	\N	\N
live	6	live	\N	\N	default	{"run":"live","token_sha256":"246bdc97ae17c3b343b870d38dfde128a97f101ca27bf2743b2ec653f6ad1899","started":"2027-01-04T11:39:08.601821Z","expires":"2999-01-01T11:39:08.601821Z","client":null,"labels":{"team":"blue"}}	{"grants":[{"grant":"e64d8b54ba","rule":"ok2.example.test","reason":"a sample","by":"root","given":"2027-01-04T11:39:08.846863Z"}]}	2	\N	\N
\.
COPY outgate.secrets (name, value) FROM stdin;
\.
COPY outgate.state (revision, one, id, timeline, server, gap, pruned, xid_offset) FROM stdin;
6	t	281739038064751	331070fb-ec5e-4f9c-b091-a401724b7e81	7726911216815508488/00000001	0	0	0
\.
COPY outgate.suspension_versions (env, version, resumed_by) FROM stdin;
paused	5	\N
\.
COPY outgate.suspensions (env, by) FROM stdin;
paused	root
\.
COPY outgate.version (version, oldest, one) FROM stdin;
2	1	t
\.
SELECT pg_catalog.setval('outgate.log_id_seq', 14, true);
ALTER TABLE ONLY outgate.chains
    ADD CONSTRAINT chains_pkey PRIMARY KEY (run, chain);
ALTER TABLE ONLY outgate.leases
    ADD CONSTRAINT leases_pkey PRIMARY KEY (account, counter, replica);
ALTER TABLE ONLY outgate.listings
    ADD CONSTRAINT listings_pkey PRIMARY KEY (run);
ALTER TABLE ONLY outgate.log
    ADD CONSTRAINT log_pkey PRIMARY KEY (run, chain, seq);
ALTER TABLE ONLY outgate.replicas
    ADD CONSTRAINT replicas_pkey PRIMARY KEY (id);
ALTER TABLE ONLY outgate.runs
    ADD CONSTRAINT runs_pkey PRIMARY KEY (id);
ALTER TABLE ONLY outgate.secrets
    ADD CONSTRAINT secrets_pkey PRIMARY KEY (name);
ALTER TABLE ONLY outgate.state
    ADD CONSTRAINT state_pkey PRIMARY KEY (one);
ALTER TABLE ONLY outgate.suspension_versions
    ADD CONSTRAINT suspension_versions_pkey PRIMARY KEY (env);
ALTER TABLE ONLY outgate.suspensions
    ADD CONSTRAINT suspensions_pkey PRIMARY KEY (env);
ALTER TABLE ONLY outgate.version
    ADD CONSTRAINT version_pkey PRIMARY KEY (one);
CREATE INDEX chains_replica_idx ON outgate.chains USING btree (replica) WHERE open;
CREATE INDEX chains_xid_idx ON outgate.chains USING btree (xid) WHERE (xid IS NOT NULL);
CREATE INDEX listings_ended_idx ON outgate.listings USING btree (ended);
CREATE INDEX listings_started_idx ON outgate.listings USING btree (started);
CREATE INDEX log_xid_idx ON outgate.log USING btree (xid);
CREATE UNIQUE INDEX one_run_for_an_address ON outgate.runs USING btree (client) WHERE (stage = 'live'::text);
CREATE INDEX runs_id_idx ON outgate.runs USING btree (id) WHERE (stage = 'ending'::text);
CREATE INDEX runs_revision_idx ON outgate.runs USING btree (revision);
CREATE TRIGGER note_suspension AFTER INSERT OR DELETE ON outgate.suspensions FOR EACH ROW EXECUTE FUNCTION outgate.note_suspension();
ALTER TABLE outgate.secrets ENABLE ROW LEVEL SECURITY;
