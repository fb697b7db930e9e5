<?php

/**
 * The reads through WordPress's API, by name. Each has the kind of argument that it takes (see requests.php).
 */

$titles = fn (array $query) => array_column((new WP_Query($query))->posts, 'post_title', 'ID');
$user = fn ($user) => $user ? [$user->ID, $user->user_login, $user->user_email, $user->display_name] : null;
$terms = fn ($terms) => is_array($terms) ? array_map(fn ($term) => [$term->name, $term->count], $terms) : null;
$remarks = fn (array $query) => array_column(get_comments($query), 'comment_content', 'comment_ID');
$adjacent = function ($id, bool $previous) {
    $GLOBALS['post'] = get_post($id);
    return $GLOBALS['post'] ? get_adjacent_post(false, '', $previous)->post_title ?? null : null;
};

return [
    'post' => ['post', fn ($id) => get_post($id)],
    'permalink' => ['post', fn ($id) => get_permalink($id)],
    'post_meta' => ['post', fn ($id) => get_post_meta($id)],
    'post_categories' => ['post', fn ($id) => $terms(get_the_terms($id, 'category'))],
    'post_tags' => ['post', fn ($id) => $terms(get_the_terms($id, 'post_tag'))],
    'post_comments' => ['post', fn ($id) => $remarks(['post_id' => $id, 'status' => 'approve'])],
    'comment_count' => ['post', fn ($id) => [get_comments_number($id), wp_count_comments($id)]],
    'previous_post' => ['post', fn ($id) => $adjacent($id, true)],
    'next_post' => ['post', fn ($id) => $adjacent($id, false)],
    'page_by_path' => ['page', fn ($id) => get_page_by_path("guide-$id")],

    'option' => ['option', fn ($name) => get_option($name)],

    'user' => ['user', fn ($id) => $user(get_userdata($id))],
    'user_by_login' => ['user', fn ($id) => $user(get_user_by('login', "writer$id"))],
    'user_by_email' => ['user', fn ($id) => $user(get_user_by('email', "mail$id@blog.test"))],
    'user_by_slug' => ['user', fn ($id) => $user(get_user_by('slug', "pen-name-$id"))],
    'user_meta' => ['user', fn ($id) => get_user_meta($id)],
    'user_can_publish' => ['user', fn ($id) => user_can($id, 'publish_posts')],
    'posts_by_author' => ['user', fn ($id) => $titles(['author' => $id])],

    'category' => ['category', fn ($id) => get_term($id, 'category')],
    'category_children' => ['category', fn ($id) => get_terms(['taxonomy' => 'category', 'parent' => $id])],
    'category_meta' => ['category', fn ($id) => get_term_meta($id)],
    'posts_in_category' => ['category', fn ($id) => $titles(['cat' => $id])],
    'tag' => ['tag', fn ($id) => get_term($id, 'post_tag')],
    'tag_by_slug' => ['tag', fn ($id) => get_term_by('slug', "label-$id", 'post_tag')],
    'objects_with_tag' => ['tag', fn ($id) => get_objects_in_term($id, 'post_tag')],
    'terms' => ['taxonomy', fn ($name) => $terms(get_terms(['taxonomy' => $name, 'hide_empty' => false]))],

    'comment' => ['comment', fn ($id) => get_comment($id)],
    'comment_meta' => ['comment', fn ($id) => get_comment_meta($id)],

    'posts_by_rating' => ['rating', fn ($rating) => $titles(['meta_key' => 'rating', 'meta_value' => $rating])],
    'post_counts' => ['site', fn () => wp_count_posts()],
    'pages' => ['site', fn () => array_column(get_pages(), 'post_title', 'ID')],
    'recent_comments' => ['site', fn () => $remarks(['number' => 5, 'status' => 'approve'])],
    'menu' => ['site', fn () => array_column(wp_get_nav_menu_items('main'), 'url', 'title')],
];
