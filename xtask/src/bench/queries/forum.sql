-- A small forum. Its rows are spread by CRC32, so that each run starts from the same ones.
SET cte_max_recursion_depth = DEFAULT;
DROP DATABASE IF EXISTS forum;
CREATE DATABASE forum;
USE forum;

CREATE TABLE users (
  id INT PRIMARY KEY, username VARCHAR(30) NOT NULL UNIQUE, avatar VARCHAR(60) NOT NULL, bio TEXT,
  posts_count INT NOT NULL DEFAULT 0, last_seen_at BIGINT NOT NULL DEFAULT 0, banned BOOL NOT NULL DEFAULT FALSE);
CREATE TABLE categories (id INT PRIMARY KEY, parent_id INT, name VARCHAR(30) NOT NULL, KEY (parent_id));
CREATE TABLE topics (
  id INT AUTO_INCREMENT PRIMARY KEY, category_id INT NOT NULL, user_id INT NOT NULL, title VARCHAR(80) NOT NULL,
  status ENUM('open', 'closed', 'hidden') NOT NULL DEFAULT 'open', pinned BOOL NOT NULL DEFAULT FALSE,
  views INT NOT NULL DEFAULT 0, posts_count INT NOT NULL DEFAULT 0, bumped_at BIGINT NOT NULL DEFAULT 0,
  KEY (category_id), KEY (user_id));
CREATE TABLE posts (
  id INT AUTO_INCREMENT PRIMARY KEY, topic_id INT NOT NULL, user_id INT NOT NULL, body TEXT NOT NULL,
  like_count INT NOT NULL DEFAULT 0, deleted_at BIGINT, KEY (topic_id), KEY (user_id));
CREATE TABLE likes (post_id INT, user_id INT, PRIMARY KEY (post_id, user_id), KEY (user_id));
CREATE TABLE tags (id INT PRIMARY KEY, name VARCHAR(30) NOT NULL UNIQUE);
CREATE TABLE taggings (topic_id INT, tag_id INT, PRIMARY KEY (topic_id, tag_id), KEY (tag_id));
CREATE TABLE follows (follower_id INT, followed_id INT, PRIMARY KEY (follower_id, followed_id), KEY (followed_id));
CREATE TABLE bookmarks (user_id INT, topic_id INT, PRIMARY KEY (user_id, topic_id), KEY (topic_id));
CREATE TABLE notifications (
  id INT AUTO_INCREMENT PRIMARY KEY, user_id INT NOT NULL, post_id INT NOT NULL, is_read BOOL NOT NULL DEFAULT FALSE,
  KEY (user_id), KEY (post_id));

CREATE TEMPORARY TABLE numbers
  WITH RECURSIVE s (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s WHERE n < 600)
  SELECT n, CRC32(MD5(n)) AS a, CRC32(MD5(-n)) AS b FROM s;
INSERT INTO users (id, username, avatar) SELECT n, CONCAT('user', n), 'default.png' FROM numbers WHERE n <= 50;
INSERT INTO categories SELECT n, IF(n > 2, 1 + n % 2, NULL), CONCAT('Category ', n) FROM numbers WHERE n <= 8;
INSERT INTO tags SELECT n, CONCAT('tag', n) FROM numbers WHERE n <= 12;
INSERT INTO topics (id, category_id, user_id, title, pinned)
  SELECT n, 1 + a % 8, 1 + b % 50, CONCAT('Topic ', n), n % 10 = 0 FROM numbers WHERE n <= 60;
INSERT INTO posts (id, topic_id, user_id, body) SELECT n, 1 + b % 60, 1 + a % 50, CONCAT('Post ', n) FROM numbers;
INSERT IGNORE INTO likes SELECT 1 + a % 600, 1 + b % 50 FROM numbers;
INSERT IGNORE INTO taggings SELECT 1 + a % 60, 1 + b % 12 FROM numbers WHERE n <= 100;
INSERT IGNORE INTO follows SELECT 1 + a % 50, 1 + b % 50 FROM numbers WHERE n <= 150;
INSERT IGNORE INTO bookmarks SELECT 1 + b % 50, 1 + a % 60 FROM numbers WHERE n > 500;
INSERT INTO notifications (user_id, post_id, is_read) SELECT 1 + b % 50, n, n % 3 > 0 FROM numbers WHERE n <= 300;
UPDATE topics t SET posts_count = (SELECT COUNT(*) FROM posts WHERE topic_id = t.id);
UPDATE users u SET posts_count = (SELECT COUNT(*) FROM posts WHERE user_id = u.id);
UPDATE posts p SET like_count = (SELECT COUNT(*) FROM likes WHERE post_id = p.id);
