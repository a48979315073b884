CREATE ROLE app LOGIN PASSWORD 'p@ss/w0rd-pg';
CREATE DATABASE shop OWNER app;
CREATE DATABASE "-odd/na'me =ü" ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0;
\connect shop
SET ROLE app;
CREATE TABLE orders AS SELECT g AS id, md5(g::text) AS note FROM generate_series(1, 5000) g;
ALTER TABLE orders ADD PRIMARY KEY (id), ENABLE ROW LEVEL SECURITY;
CREATE POLICY own ON orders TO app USING (true);
CREATE TABLE "Odd ""table" (note text);
INSERT INTO "Odd ""table" VALUES (E'\\.'), (E'a\nCOPY public.x (a) FROM stdin;'), ('');
CREATE TABLE parts (id int) PARTITION BY RANGE (id);
CREATE TABLE parts_1 PARTITION OF parts DEFAULT;
INSERT INTO parts VALUES (1);
RESET ROLE;
CREATE DATABASE linked;
\connect linked
CREATE EXTENSION postgres_fdw;
CREATE SERVER live FOREIGN DATA WRAPPER postgres_fdw OPTIONS (host '127.0.0.1', dbname 'shop');
CREATE USER MAPPING FOR PUBLIC SERVER live OPTIONS (user 'app', password 'p@ss/w0rd-pg');
CREATE FOREIGN TABLE orders (id int) SERVER live;
CREATE MATERIALIZED VIEW copied AS SELECT * FROM orders;
CREATE SUBSCRIPTION feed CONNECTION 'dbname=shop' PUBLICATION feed WITH (connect = false);
\connect -reuse-previous=on "dbname='-odd/na\'me =ü'"
SET client_encoding = 'UTF8';
CREATE TABLE "größe" AS SELECT 'é' AS note;
