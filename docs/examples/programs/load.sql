-- Ten commits. Each prints its number once SQLite has said that it is done.
INSERT INTO t VALUES (printf('%.100c', 'x')); SELECT 1;
INSERT INTO t VALUES (printf('%.100c', 'x')); SELECT 2;
INSERT INTO t VALUES (printf('%.100c', 'x')); SELECT 3;
INSERT INTO t VALUES (printf('%.100c', 'x')); SELECT 4;
INSERT INTO t VALUES (printf('%.100c', 'x')); SELECT 5;
INSERT INTO t VALUES (printf('%.100c', 'x')); SELECT 6;
INSERT INTO t VALUES (printf('%.100c', 'x')); SELECT 7;
INSERT INTO t VALUES (printf('%.100c', 'x')); SELECT 8;
INSERT INTO t VALUES (printf('%.100c', 'x')); SELECT 9;
INSERT INTO t VALUES (printf('%.100c', 'x')); SELECT 10;
