<?php

/**
 * Installs the site and fills it. changes.sql and requests.php rely on these ids:
 *
 *   users       2 to 12      the traffic never asks for 11 and 12
 *   categories  2 to 7       ... nor for 7
 *   tags        8 to 19      ... nor for 18 and 19
 *   posts       101 to 140   ... nor for those above 130
 *   pages       201 to 208   ... nor for those above 206
 *   comments    2 to 81      two for each post, in order
 *
 * A term's term_taxonomy_id is its id plus 300, so that neither can pass for the other.
 */

define('WP_INSTALLING', true);
require __DIR__ . '/settings.php';
require ABSPATH . 'wp-settings.php';
require ABSPATH . 'wp-admin/includes/upgrade.php';

wp_install('Field Notes', 'admin', 'admin@blog.test', true, '', 'demo-password');
wp_installing(false);
$wpdb->query("ALTER TABLE $wpdb->term_taxonomy AUTO_INCREMENT = 302");
$wp_rewrite->set_permalink_structure('/posts/%postname%/');
create_initial_taxonomies();
flush_rewrite_rules(false);

foreach (range(2, 12) as $id) {
    wp_insert_user([
        'user_login' => "writer$id",
        'user_nicename' => "pen-name-$id",
        'user_email' => "mail$id@blog.test",
        'user_pass' => 'demo-password',
        'display_name' => "Writer No. $id",
        'description' => "The life of writer $id.",
        'role' => 'author',
    ]);
    add_user_meta($id, 'city', "City $id");
}

foreach (range(2, 19) as $id) {
    [$taxonomy, $word] = $id <= 7 ? ['category', 'Topic'] : ['post_tag', 'Label'];
    wp_insert_term("$word $id", $taxonomy, ['description' => "About $word $id.", 'parent' => $id === 6 ? 2 : 0]);
    add_term_meta($id, 'colour', "colour $id");
}

foreach (range(101, 140) as $id) {
    $isOld = $id > 130;
    $date = sprintf('%d-%02d-%02d 09:00:00', $isOld ? 2019 : 2023, 1 + $id % 6, 1 + $id % 28);
    wp_insert_post([
        'import_id' => $id,
        'post_title' => "Story $id",
        'post_content' => "Notes on the " . ($isOld ? 'glacier' : ['river', 'forest', 'harbour'][$id % 3]) . '.',
        'post_status' => 'publish',
        'post_date' => $date,
        'post_author' => $isOld ? 11 + $id % 2 : 2 + ($id - 101) % 9,
        'post_category' => [$isOld ? 7 : 2 + ($id - 101) % 5],
        'meta_input' => ['subtitle' => "Subtitle $id", 'rating' => $id % 5],
    ]);
    wp_set_post_tags($id, $isOld ? [18, 19] : [8 + ($id - 101) % 10, 8 + ($id - 98) % 10]);
    foreach ([10, 11] as $hour) {
        wp_insert_comment([
            'comment_post_ID' => $id,
            'comment_author' => "Reader $hour",
            'comment_content' => "Remark $hour on story $id.",
            'comment_date' => str_replace(' 09:', " $hour:", $date),
            'comment_meta' => ['votes' => $hour],
        ]);
    }
}

foreach (range(201, 208) as $id) {
    wp_insert_post([
        'import_id' => $id,
        'post_type' => 'page',
        'post_title' => "Guide $id",
        'post_content' => "The text of guide $id.",
        'post_status' => 'publish',
        'post_date' => '2022-01-01 09:00:00',
        'post_author' => 1,
    ]);
}

$menu = wp_create_nav_menu('Main');
foreach ([['post_type', 'page', 201], ['post_type', 'page', 202], ['taxonomy', 'category', 2]] as $item) {
    $fields = array_combine(['menu-item-type', 'menu-item-object', 'menu-item-object-id'], $item);
    wp_update_nav_menu_item($menu, 0, $fields + ['menu-item-status' => 'publish']);
}
set_theme_mod('nav_menu_locations', ['main' => $menu]);

update_option('blogdescription', 'Notes from outdoors');
update_option('posts_per_page', 5);
update_option('posts_per_rss', 5);
add_option('footer_text', 'Thanks for reading');
foreach (['banner', 'contact', 'licence', 'map', 'prices', 'sponsor', 'hours', 'archive_note'] as $name) {
    add_option($name, "The $name", '', 'no');
}
