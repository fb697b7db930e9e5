//! A forum's cached queries and its writes, in the styles of ActiveRecord, Django, Hibernate and MyBatis.

pub const SCHEMA: &str = include_str!("forum.sql");

/// Each parameter, with how many values it has. No name is the start of another.
pub const PARAMETERS: [(&str, u32); 8] = [
    ("user", 50),
    ("other", 50),
    ("name", 50),
    ("topic", 60),
    ("post", 100),
    ("category", 8),
    ("tag", 12),
    ("offset", 2),
];

/// A parameter's value as a key has it and as SQL has it. They are counted from 0.
pub fn value(parameter: &str, place: u32) -> (String, String) {
    let text = match parameter {
        "name" => format!("user{}", place + 1),
        "tag" => format!("tag{}", place + 1),
        "offset" => (place * 10).to_string(),
        _ => (place + 1).to_string(),
    };
    let literal = if text.parse::<u32>().is_ok() { text.clone() } else { format!("'{text}'") };
    (text, literal)
}

/// How often each is read beside the others, its key, and its query.
#[rustfmt::skip]
pub const QUERIES: [(u32, &str, &str); 30] = [
    // ActiveRecord
    (8, "user:{user}", "SELECT `users`.* FROM `users` WHERE `users`.`id` = :user LIMIT 1"),
    (8, "topic:{topic}", "SELECT `topics`.* FROM `topics` WHERE `topics`.`id` = :topic LIMIT 1"),
    (3, "post:{post}", "SELECT `posts`.* FROM `posts` WHERE `posts`.`deleted_at` IS NULL AND `posts`.`id` = :post LIMIT 1"),
    (4, "topic-tags:{topic}", "SELECT `tags`.* FROM `tags` INNER JOIN `taggings` ON `tags`.`id` = `taggings`.`tag_id` \
        WHERE `taggings`.`topic_id` = :topic ORDER BY `tags`.`name` ASC"),
    (8, "unread:{user}", "SELECT COUNT(*) FROM `notifications` WHERE `notifications`.`user_id` = :user \
        AND `notifications`.`is_read` = FALSE"),
    (2, "followers:{user}", "SELECT `users`.`id`, `users`.`username` FROM `users` INNER JOIN `follows` \
        ON `users`.`id` = `follows`.`follower_id` WHERE `follows`.`followed_id` = :user ORDER BY `users`.`id` ASC"),
    (4, "categories", "SELECT `categories`.* FROM `categories` ORDER BY `categories`.`id` ASC"),
    (2, "pinned:{category}", "SELECT `topics`.`id`, `topics`.`title` FROM `topics` WHERE `topics`.`category_id` = :category \
        AND `topics`.`pinned` = TRUE AND `topics`.`status` != 'hidden' ORDER BY `topics`.`id` DESC"),
    // Django
    (3, "profile:{name}", "SELECT `users`.`id`, `users`.`username`, `users`.`avatar`, `users`.`bio` FROM `users` \
        WHERE (NOT `users`.`banned` AND `users`.`username` = :name) LIMIT 21"),
    (10, "thread:{topic}:{offset}", "SELECT `posts`.`id`, `posts`.`body`, `posts`.`like_count`, `users`.`username`, \
        `users`.`avatar` FROM `posts` INNER JOIN `users` ON (`posts`.`user_id` = `users`.`id`) \
        WHERE (`posts`.`deleted_at` IS NULL AND `posts`.`topic_id` = :topic) ORDER BY `posts`.`id` ASC LIMIT 10 OFFSET :offset"),
    (4, "thread-length:{topic}", "SELECT COUNT(*) AS `__count` FROM `posts` \
        WHERE (`posts`.`deleted_at` IS NULL AND `posts`.`topic_id` = :topic)"),
    (2, "tagged:{tag}", "SELECT `topics`.`id`, `topics`.`title` FROM `topics` INNER JOIN `taggings` \
        ON (`topics`.`id` = `taggings`.`topic_id`) INNER JOIN `tags` ON (`taggings`.`tag_id` = `tags`.`id`) \
        WHERE (`topics`.`status` IN ('open', 'closed') AND `tags`.`name` = :tag) ORDER BY `topics`.`id` DESC LIMIT 10"),
    (2, "tag-cloud", "SELECT `tags`.`name`, COUNT(`taggings`.`topic_id`) AS `uses` FROM `tags` LEFT OUTER JOIN `taggings` \
        ON (`tags`.`id` = `taggings`.`tag_id`) GROUP BY `tags`.`id` ORDER BY 2 DESC, 1 ASC"),
    (2, "feed:{user}", "SELECT `topics`.`id`, `topics`.`title` FROM `topics` WHERE `topics`.`user_id` IN \
        (SELECT U0.`followed_id` FROM `follows` U0 WHERE U0.`follower_id` = :user) ORDER BY `topics`.`id` DESC LIMIT 10"),
    (1, "unanswered:{category}", "SELECT `topics`.`id`, `topics`.`title` FROM `topics` WHERE (`topics`.`category_id` = :category \
        AND NOT EXISTS(SELECT 1 AS `a` FROM `posts` U0 WHERE (U0.`topic_id` = (`topics`.`id`) \
        AND NOT (U0.`user_id` = (`topics`.`user_id`))) LIMIT 1)) ORDER BY `topics`.`id` DESC"),
    // Hibernate
    (8, "board:{category}:{offset}", "select t1_0.id,t1_0.title,t1_0.posts_count,u1_0.username from topics t1_0 \
        join users u1_0 on u1_0.id=t1_0.user_id where t1_0.category_id=:category and t1_0.status<>'hidden' \
        order by t1_0.bumped_at desc,t1_0.id desc limit :offset,10"),
    (4, "heading:{topic}", "select t1_0.title,t1_0.status,c1_0.name,p1_0.name from topics t1_0 join categories c1_0 \
        on c1_0.id=t1_0.category_id left join categories p1_0 on p1_0.id=c1_0.parent_id where t1_0.id=:topic"),
    (2, "activity:{user}", "select p1_0.id,p1_0.body,t1_0.title from posts p1_0 join topics t1_0 on t1_0.id=p1_0.topic_id \
        where p1_0.user_id=:user and p1_0.deleted_at is null order by p1_0.id desc limit 10"),
    (2, "bookmarks:{user}", "select t1_0.id,t1_0.title,t1_0.posts_count from bookmarks b1_0 join topics t1_0 \
        on t1_0.id=b1_0.topic_id where b1_0.user_id=:user order by t1_0.id"),
    (2, "likers:{post}", "select u1_0.id,u1_0.username from users u1_0 where exists(select 1 from likes l1_0 \
        where l1_0.user_id=u1_0.id and l1_0.post_id=:post) order by u1_0.id"),
    (3, "inbox:{user}", "select n1_0.id,n1_0.is_read,t1_0.title,u1_0.username from notifications n1_0 join posts p1_0 \
        on p1_0.id=n1_0.post_id join topics t1_0 on t1_0.id=p1_0.topic_id join users u1_0 on u1_0.id=p1_0.user_id \
        where n1_0.user_id=:user order by n1_0.id desc limit 10"),
    (2, "participants:{topic}", "select distinct u1_0.id,u1_0.avatar from posts p1_0 join users u1_0 \
        on u1_0.id=p1_0.user_id where p1_0.topic_id=:topic order by u1_0.id"),
    // MyBatis, or by hand
    (6, "latest:{offset}", "SELECT t.id, t.title, t.posts_count, c.name FROM topics t JOIN categories c ON c.id = t.category_id \
        WHERE t.status <> 'hidden' ORDER BY t.bumped_at DESC, t.id DESC LIMIT :offset, 10"),
    (2, "popular:{category}", "SELECT id, title FROM topics WHERE category_id = :category ORDER BY views DESC, id LIMIT 5"),
    (1, "leaders", "SELECT id, username, posts_count FROM users WHERE banned = 0 ORDER BY posts_count DESC, id LIMIT 10"),
    (2, "stats:{user}", "SELECT (SELECT COUNT(*) FROM topics WHERE user_id = u.id) AS started, \
        (SELECT COUNT(*) FROM likes l JOIN posts p ON p.id = l.post_id WHERE p.user_id = u.id) AS liked, \
        (SELECT COUNT(*) FROM follows WHERE followed_id = u.id) AS fans FROM users u WHERE u.id = :user"),
    (2, "totals:{category}", "SELECT COUNT(DISTINCT t.id), COUNT(p.id) FROM topics t LEFT JOIN posts p \
        ON p.topic_id = t.id AND p.deleted_at IS NULL WHERE t.category_id = :category"),
    (2, "related:{topic}", "SELECT t.id, t.title FROM taggings a JOIN taggings b USING (tag_id) JOIN topics t ON t.id = b.topic_id \
        WHERE a.topic_id = :topic AND b.topic_id <> a.topic_id GROUP BY t.id ORDER BY COUNT(*) DESC, t.id LIMIT 5"),
    (1, "watched:{user}", "SELECT topic_id FROM bookmarks WHERE user_id = :user \
        UNION SELECT topic_id FROM posts WHERE user_id = :user ORDER BY 1"),
    (1, "best:{topic}", "WITH ranked AS (SELECT id, body, RANK() OVER (ORDER BY like_count DESC, id) AS place FROM posts \
        WHERE topic_id = :topic) SELECT id, body FROM ranked WHERE place <= 3 ORDER BY place"),
];

/// How often each transaction runs beside the others, and its statements. `@now` grows with each.
#[rustfmt::skip]
pub const WRITES: [(u32, &[&str]); 15] = [
    (28, &["UPDATE topics SET views = views + 1 WHERE id = :topic"]),
    (16, &["UPDATE users SET last_seen_at = @now WHERE id = :user"]),
    (16, &[
        "INSERT INTO posts (topic_id, user_id, body) VALUES (:topic, :user, CONCAT('Reply ', @now))",
        "INSERT INTO notifications (user_id, post_id) SELECT user_id, LAST_INSERT_ID() FROM topics WHERE id = :topic",
        "UPDATE topics SET posts_count = posts_count + 1, bumped_at = @now WHERE id = :topic",
        "UPDATE users SET posts_count = posts_count + 1 WHERE id = :user",
    ]),
    (12, &[
        "INSERT IGNORE INTO likes VALUES (:post, :user)",
        "UPDATE posts SET like_count = (SELECT COUNT(*) FROM likes WHERE post_id = :post) WHERE id = :post",
    ]),
    (7, &["UPDATE notifications SET is_read = TRUE WHERE user_id = :user"]),
    (4, &["UPDATE posts SET body = CONCAT('Edited ', @now) WHERE id = :post"]),
    (3, &[
        "INSERT INTO topics (category_id, user_id, title, posts_count, bumped_at) VALUES (:category, :user, 'New', 1, @now)",
        "INSERT INTO taggings SELECT LAST_INSERT_ID(), id FROM tags WHERE name = :tag",
        "INSERT INTO posts (topic_id, user_id, body) VALUES (LAST_INSERT_ID(), :user, 'First')",
        "UPDATE users SET posts_count = posts_count + 1 WHERE id = :user",
    ]),
    (3, &["INSERT IGNORE INTO bookmarks VALUES (:user, :topic)"]),
    (3, &["INSERT IGNORE INTO follows VALUES (:user, :other)"]),
    (2, &["UPDATE users SET avatar = CONCAT(@now, '.png'), bio = CONCAT('Bio ', @now) WHERE id = :user"]),
    (2, &["UPDATE topics SET title = CONCAT('Title ', @now) WHERE id = :topic"]),
    (1, &["DELETE FROM bookmarks WHERE user_id = :user ORDER BY topic_id LIMIT 1"]),
    (1, &["UPDATE posts SET deleted_at = @now WHERE id = :post"]),
    (1, &["UPDATE topics SET category_id = :category, status = 'closed' WHERE id = :topic"]),
    (1, &["UPDATE categories SET name = CONCAT('Category ', @now) WHERE id = :category"]),
];

/// The rule for a query of the forum.
pub fn rule(key: &str, query: &str) -> String {
    format!("[[rule]]\ndatabase = \"forum\"\nquery = {query:?}\nkeys = [{key:?}]\n")
}
