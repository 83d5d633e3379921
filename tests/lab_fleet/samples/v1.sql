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
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE outgate.chains (
    run text NOT NULL,
    chain text NOT NULL,
    replica text NOT NULL,
    seq bigint NOT NULL,
    totals text NOT NULL,
    open boolean NOT NULL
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
    xid xid8 DEFAULT pg_current_xact_id() NOT NULL,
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
    seen timestamp with time zone DEFAULT now() NOT NULL
);
CREATE TABLE outgate.runs (
    id text NOT NULL,
    revision bigint NOT NULL,
    stage text DEFAULT 'live'::text NOT NULL,
    why text,
    client text,
    env text NOT NULL,
    spec text NOT NULL,
    answers text DEFAULT '{}'::text NOT NULL,
    CONSTRAINT runs_stage_check CHECK ((stage = ANY (ARRAY['live'::text, 'ending'::text, 'ended'::text])))
);
CREATE TABLE outgate.secrets (
    name text NOT NULL,
    value text NOT NULL
);
CREATE TABLE outgate.state (
    revision bigint NOT NULL
);
CREATE TABLE outgate.suspensions (
    env text NOT NULL,
    by text NOT NULL
);
CREATE TABLE outgate.version (
    version integer NOT NULL,
    oldest integer NOT NULL
);
COPY outgate.chains (run, chain, replica, seq, totals, open) FROM stdin;
live	a4780825	f5f096a55be6	4	{"allowed":1,"denied":0,"errors":0,"suppressed":0,"bytes_up":5000,"bytes_down":0}	t
stopped	3b7be168	f5f096a55be6	2	{"allowed":0,"denied":0,"errors":0,"suppressed":0,"bytes_up":0,"bytes_down":0}	f
20261229-043828-fcc683338807	ca0e70e3	f5f096a55be6	5	{"allowed":0,"denied":0,"errors":0,"suppressed":0,"bytes_up":0,"bytes_down":0}	t
\.
COPY outgate.leases (account, counter, replica, held, spent, round) FROM stdin;
run live	upload	f5f096a55be6	5000	5000	3
\.
COPY outgate.listings (run, kind, env, labels, label_words, started, ended, why) FROM stdin;
20261229-043828-fcc683338807	process		{}		2026-12-29 04:38:28.509832+00	\N	\N
live	run	default	{"team":"blue"}	team=blue\n	2026-12-29 04:38:28.535623+00	\N	\N
stopped	run	default	{}		2026-12-29 04:38:28.56998+00	2026-12-29 04:38:28.591997+00	stopped
\.
COPY outgate.log (run, chain, seq, line, vouches_for, id, xid, stored) FROM stdin;
20261229-043828-fcc683338807	ca0e70e3	1	{"v":1,"time":"2026-12-29T04:38:28.503804Z","run":"20261229-043828-fcc683338807","chain":"ca0e70e3","seq":1,"event":"run_start","replica":"f5f096a55be6","version":"0.1.0","kind":"process","labels":{},"policy":"96a640fb054c","in_force":{"version":1,"listen":["127.0.0.1:0"],"metrics":"127.0.0.1:0","control":"/run/outgate/control.sock","store":{"url":"postgres://postgres@127.0.0.1:45155/outgate","tls":false},"log":{"stdout":false,"sync":false,"segment":"256MiB"},"dns":{"servers":["127.0.0.1:33639"],"hosts":{"ok.example.test":["127.0.0.1"],"ok2.example.test":["127.0.0.1"]},"timeout":"5s"},"tls":{"trust":[]},"timeouts":{"head":"30s","connect":"10s","drain":"8s"},"block":[],"environments":{"default":{"clients":[],"mode":"enforce","ports":[80,443],"allow":[],"deny":[],"exceptions":[{"host":"ok.example.test","source":"policy.yaml:2","addresses":["127.0.0.1/32"],"ports":[42989],"owner":"tests","reason":"a test origin","expires":"2999-01-02T00:00:00Z"}],"limits":{"connections":1024,"requests_per_second":1000,"idle":"30m","log":"1GiB","upload":"8KiB"},"inspect":[]},"paused":{"clients":[],"mode":"enforce","ports":[80,443],"allow":[],"deny":[],"exceptions":[],"limits":{"connections":1024,"requests_per_second":1000,"idle":"30m","log":"1GiB"},"inspect":[]}}},"listen":["127.0.0.1:38283"],"prev":"0000000000000000000000000000000000000000000000000000000000000000"}	\N	1	730	2026-12-29 04:38:28.509832+00
live	a4780825	1	{"v":1,"time":"2026-12-29T04:38:28.535183Z","run":"live","chain":"a4780825","seq":1,"event":"run_start","replica":"f5f096a55be6","version":"0.1.0","kind":"run","labels":{"team":"blue"},"policy":"2290d883ae22","in_force":{"version":1,"listen":["127.0.0.1:0"],"metrics":"127.0.0.1:0","control":"/run/outgate/control.sock","store":{"url":"postgres://postgres@127.0.0.1:45155/outgate","tls":false},"log":{"stdout":false,"sync":false,"segment":"256MiB"},"dns":{"servers":["127.0.0.1:33639"],"hosts":{"ok.example.test":["127.0.0.1"],"ok2.example.test":["127.0.0.1"]},"timeout":"5s"},"tls":{"trust":[]},"timeouts":{"head":"30s","connect":"10s","drain":"8s"},"block":[],"environments":{"default":{"clients":[],"mode":"enforce","ports":[80,443],"allow":[],"deny":[],"exceptions":[{"host":"ok.example.test","source":"policy.yaml:2","addresses":["127.0.0.1/32"],"ports":[42989],"owner":"tests","reason":"a test origin","expires":"2999-01-02T00:00:00Z"}],"limits":{"connections":1024,"requests_per_second":1000,"idle":"30m","log":"1GiB","upload":"8KiB"},"inspect":[]}}},"env":"default","expires":"2027-12-29T04:38:28.532919Z","client":"127.0.5.9","prev":"0000000000000000000000000000000000000000000000000000000000000000"}	\N	2	732	2026-12-29 04:38:28.535623+00
20261229-043828-fcc683338807	ca0e70e3	2	{"v":1,"time":"2026-12-29T04:38:28.537097Z","run":"20261229-043828-fcc683338807","chain":"ca0e70e3","seq":2,"event":"control","action":"run_start","subject":"live","env":"default","by":"root","prev":"ff6557148231a91cd63e0b77746a4fe823dae1e79425abf3e092ff8738475818"}	\N	3	733	2026-12-29 04:38:28.537433+00
live	a4780825	2	{"v":1,"time":"2026-12-29T04:38:28.547495Z","run":"live","chain":"a4780825","seq":2,"event":"decision","id":1,"env":"default","client":"127.0.0.1:50122","method":"CONNECT","host":"ok.example.test","port":42989,"verdict":"allow","reason":"ALLOWED_BY_EXCEPTION","rule":"policy.yaml:2","address":"127.0.0.1","protocol":"tls","policy":"2290d883ae22","prev":"7799e73f43fb6de6645f07e37bfae6db6ddb211ebd25eec3724ae5f6b46301b9"}	\N	4	737	2026-12-29 04:38:28.54794+00
live	a4780825	3	{"v":1,"time":"2026-12-29T04:38:28.550938Z","run":"live","chain":"a4780825","seq":3,"event":"close","id":1,"host":"ok.example.test","port":42989,"bytes_up":5000,"bytes_down":0,"duration_ms":3,"reason":"CLOSED","prev":"233c9ad2752fdda0f13d37487df50ba9f3adf4c2a420c867afe7597152f03c49"}	\N	5	739	2026-12-29 04:38:28.558684+00
live	a4780825	4	{"v":1,"time":"2026-12-29T04:38:28.558259Z","run":"live","chain":"a4780825","seq":4,"event":"control","action":"grant","grant":"dc7bf2a4a3","rule":"granted.example.test","reason":"a sample","by":"root","given":"2026-12-29T04:38:28.558103Z","prev":"1bb0fcf9112f19f048c44f21151d8e2832dec216c1675807f4173037785742a5"}	\N	6	739	2026-12-29 04:38:28.558684+00
stopped	3b7be168	1	{"v":1,"time":"2026-12-29T04:38:28.569538Z","run":"stopped","chain":"3b7be168","seq":1,"event":"run_start","replica":"f5f096a55be6","version":"0.1.0","kind":"run","labels":{},"policy":"2290d883ae22","in_force":{"version":1,"listen":["127.0.0.1:0"],"metrics":"127.0.0.1:0","control":"/run/outgate/control.sock","store":{"url":"postgres://postgres@127.0.0.1:45155/outgate","tls":false},"log":{"stdout":false,"sync":false,"segment":"256MiB"},"dns":{"servers":["127.0.0.1:33639"],"hosts":{"ok.example.test":["127.0.0.1"],"ok2.example.test":["127.0.0.1"]},"timeout":"5s"},"tls":{"trust":[]},"timeouts":{"head":"30s","connect":"10s","drain":"8s"},"block":[],"environments":{"default":{"clients":[],"mode":"enforce","ports":[80,443],"allow":[],"deny":[],"exceptions":[{"host":"ok.example.test","source":"policy.yaml:2","addresses":["127.0.0.1/32"],"ports":[42989],"owner":"tests","reason":"a test origin","expires":"2999-01-02T00:00:00Z"}],"limits":{"connections":1024,"requests_per_second":1000,"idle":"30m","log":"1GiB","upload":"8KiB"},"inspect":[]}}},"env":"default","expires":"2026-12-30T04:38:28.568449Z","prev":"0000000000000000000000000000000000000000000000000000000000000000"}	\N	7	744	2026-12-29 04:38:28.56998+00
20261229-043828-fcc683338807	ca0e70e3	3	{"v":1,"time":"2026-12-29T04:38:28.571104Z","run":"20261229-043828-fcc683338807","chain":"ca0e70e3","seq":3,"event":"control","action":"run_start","subject":"stopped","env":"default","by":"root","prev":"04f13b7bb85d855f674509ead69e06b764d2739ad6c39ea27b18e6ad5add9d3e"}	\N	8	745	2026-12-29 04:38:28.571441+00
20261229-043828-fcc683338807	ca0e70e3	4	{"v":1,"time":"2026-12-29T04:38:28.585191Z","run":"20261229-043828-fcc683338807","chain":"ca0e70e3","seq":4,"event":"control","action":"run_stop","subject":"stopped","env":"default","by":"root","prev":"2161fb4f09bbdd4149ddea363c44171385a61de9089c8188aa7c988f9817ce27"}	\N	9	749	2026-12-29 04:38:28.58554+00
stopped	3b7be168	2	{"v":1,"time":"2026-12-29T04:38:28.586203Z","run":"stopped","chain":"3b7be168","seq":2,"event":"run_end","why":"stopped","totals":{"allowed":0,"denied":0,"errors":0,"suppressed":0,"bytes_up":0,"bytes_down":0},"prev":"6b202a64fe680c93d96f18361df72791f724abe45bf7e32f08e37946988b296f"}	\N	10	750	2026-12-29 04:38:28.586504+00
stopped	cb948bdb	1	{"v":1,"time":"2026-12-29T04:38:28.591494Z","run":"stopped","chain":"cb948bdb","seq":1,"event":"control","action":"chain_list","why":"stopped","totals":{"allowed":0,"denied":0,"errors":0,"suppressed":0,"bytes_up":0,"bytes_down":0},"chains":[{"chain":"3b7be168","head":"68089060d7ec851a50fd69206f94be414e20ff2d7aab3f98de51e0fca54d4ec9"}],"prev":"0000000000000000000000000000000000000000000000000000000000000000"}	\N	11	753	2026-12-29 04:38:28.591997+00
20261229-043828-fcc683338807	ca0e70e3	5	{"v":1,"time":"2026-12-29T04:38:28.617194Z","run":"20261229-043828-fcc683338807","chain":"ca0e70e3","seq":5,"event":"control","action":"env_suspend","env":"paused","by":"root","prev":"60e38e139f136ae54e9092b4dac7ead5975596df93512191f51f27ff850a8b30"}	\N	12	755	2026-12-29 04:38:28.617557+00
\.
COPY outgate.replicas (id, about, applied, seen) FROM stdin;
f5f096a55be6	{"replica":"f5f096a55be6","run":"20261229-043828-fcc683338807","version":"0.1.0","rules":"7911565a6384","key":null,"ca_sha256":null,"connections":0,"addresses":["127.0.0.1","192.0.2.2","::1","fd00::2","fe80::fc:ff:fe00:1"],"listeners":["127.0.0.1:38283","127.0.0.1:46877"],"questions":[]}	5	2026-12-29 04:38:32.187415+00
\.
COPY outgate.runs (id, revision, stage, why, client, env, spec, answers) FROM stdin;
stopped	4	ended	stopped	\N	default	{"run":"stopped","token_sha256":"de90aa052994bf691209330d53f0602dea5ba06a2e47be710b71fab4856d6025","started":"2026-12-29T04:38:28.568449Z","expires":"2026-12-30T04:38:28.568449Z","client":null,"labels":{}}	{}
live	2	live	\N	127.0.5.9	default	{"run":"live","token_sha256":"a1c933e2078680f479cad33cf107b6794b8e8412f6d2027a7ae25561c077261d","started":"2026-12-29T04:38:28.532919Z","expires":"2999-12-29T04:38:28.532919Z","client":"127.0.5.9","labels":{"team":"blue"}}	{"grants":[{"grant":"dc7bf2a4a3","rule":"granted.example.test","reason":"a sample","by":"root","given":"2026-12-29T04:38:28.558103Z"}]}
\.
COPY outgate.secrets (name, value) FROM stdin;
\.
COPY outgate.state (revision) FROM stdin;
5
\.
COPY outgate.suspensions (env, by) FROM stdin;
paused	root
\.
COPY outgate.version (version, oldest) FROM stdin;
1	1
\.
SELECT pg_catalog.setval('outgate.log_id_seq', 12, true);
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
ALTER TABLE ONLY outgate.suspensions
    ADD CONSTRAINT suspensions_pkey PRIMARY KEY (env);
CREATE INDEX chains_replica_idx ON outgate.chains USING btree (replica) WHERE open;
CREATE INDEX listings_ended_idx ON outgate.listings USING btree (ended);
CREATE INDEX listings_started_idx ON outgate.listings USING btree (started);
CREATE INDEX log_xid_idx ON outgate.log USING btree (xid);
CREATE UNIQUE INDEX one_run_for_an_address ON outgate.runs USING btree (client) WHERE (stage = 'live'::text);
CREATE INDEX runs_id_idx ON outgate.runs USING btree (id) WHERE (stage = 'ending'::text);
CREATE INDEX runs_revision_idx ON outgate.runs USING btree (revision);
ALTER TABLE outgate.secrets ENABLE ROW LEVEL SECURITY;
