-- Changes behind WordPress's back: one a line, applied in order. Each must change some answer. seed.php has the ids.

UPDATE wp_posts SET post_title = 'A new title' WHERE ID = 101;
UPDATE wp_posts SET post_content = 'Notes on the desert.' WHERE ID = 135;
UPDATE wp_posts SET post_status = 'draft' WHERE ID = 102;
UPDATE wp_posts SET post_author = 11 WHERE ID = 103;
UPDATE wp_posts SET post_date = '2023-12-01 09:00:00', post_date_gmt = post_date WHERE ID = 136;
UPDATE wp_posts SET post_name = 'moved' WHERE ID = 208;
UPDATE wp_posts SET post_title = 'Start here' WHERE ID = 201;
INSERT INTO wp_posts (ID, post_author, post_date, post_date_gmt, post_modified, post_modified_gmt, post_title, post_name, post_content, post_excerpt, to_ping, pinged, post_content_filtered) VALUES (900, 2, '2024-01-01', '2024-01-01', '2024-01-01', '2024-01-01', 'Story 900', 'story-900', 'Notes on the glacier.', '', '', '', '');
DELETE FROM wp_posts WHERE ID = 137;

UPDATE wp_postmeta SET meta_value = 'A new subtitle' WHERE post_id = 101 AND meta_key = 'subtitle';
UPDATE wp_postmeta SET meta_value = '4' WHERE post_id = 135 AND meta_key = 'rating';
INSERT INTO wp_postmeta (post_id, meta_key, meta_value) VALUES (136, 'source', 'A letter');
DELETE FROM wp_postmeta WHERE post_id = 103 AND meta_key = 'subtitle';

UPDATE wp_options SET option_value = 'Other Notes' WHERE option_name = 'blogname';
UPDATE wp_options SET option_value = 'A new banner' WHERE option_name = 'banner';
UPDATE wp_options SET option_value = 'Nine to five' WHERE option_name = 'hours';
INSERT INTO wp_options (option_name, option_value, autoload) VALUES ('holiday', 'Closed in May', 'no');
DELETE FROM wp_options WHERE option_name = 'archive_note';

UPDATE wp_users SET display_name = 'A new name' WHERE ID = 2;
UPDATE wp_users SET user_email = 'moved@blog.test' WHERE ID = 11;
UPDATE wp_users SET user_login = 'renamed' WHERE ID = 3;
UPDATE wp_users SET user_nicename = 'another-pen-name' WHERE ID = 12;
DELETE FROM wp_users WHERE ID = 12;

UPDATE wp_usermeta SET meta_value = 'A new life.' WHERE user_id = 11 AND meta_key = 'description';
UPDATE wp_usermeta SET meta_value = 'a:1:{s:10:"subscriber";b:1;}' WHERE user_id = 2 AND meta_key = 'wp_capabilities';
INSERT INTO wp_usermeta (user_id, meta_key, meta_value) VALUES (3, 'language', 'Welsh');
DELETE FROM wp_usermeta WHERE user_id = 11 AND meta_key = 'city';

UPDATE wp_terms SET name = 'A new topic' WHERE term_id = 2;
UPDATE wp_terms SET slug = 'another-label' WHERE term_id = 18;
UPDATE wp_term_taxonomy SET description = 'A new description.' WHERE term_id = 7;
UPDATE wp_term_taxonomy SET count = 50 WHERE term_id = 9;
UPDATE wp_termmeta SET meta_value = 'green' WHERE term_id = 3;

INSERT INTO wp_term_relationships (object_id, term_taxonomy_id) VALUES (135, 308);
UPDATE wp_term_relationships SET term_taxonomy_id = 307 WHERE object_id = 101 AND term_taxonomy_id = 302;
DELETE FROM wp_term_relationships WHERE object_id = 136 AND term_taxonomy_id = 319;

UPDATE wp_comments SET comment_content = 'A new remark.' WHERE comment_ID = 2;
UPDATE wp_comments SET comment_approved = '0' WHERE comment_ID = 70;
INSERT INTO wp_comments (comment_post_ID, comment_author, comment_content, comment_date, comment_date_gmt) VALUES (135, 'Reader 12', 'One more remark.', '2024-01-02', '2024-01-02');
DELETE FROM wp_comments WHERE comment_ID = 3;

UPDATE wp_commentmeta SET meta_value = '99' WHERE comment_id = 4;
INSERT INTO wp_commentmeta (comment_id, meta_key, meta_value) VALUES (72, 'flag', 'spam');
