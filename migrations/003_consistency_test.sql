-- The tables of the consistency test: one that the daemon guards, and two controls.
CREATE DATABASE IF NOT EXISTS consistency;

CREATE TABLE consistency.guarded (id BIGINT PRIMARY KEY, v INT NOT NULL DEFAULT 0, name VARCHAR(30) AS (CONCAT('row', id)) STORED);
CREATE TABLE consistency.unwatched LIKE consistency.guarded;
CREATE TABLE consistency.undelayed LIKE consistency.guarded;
