<?php

/**
 * Every page of the site, as lines of what a classic theme shows.
 */

echo wp_get_document_title(), "\n", get_bloginfo('description'), "\n";
wp_nav_menu(['theme_location' => 'main']);
if (is_archive()) {
    echo get_the_archive_title(), "\n", get_the_archive_description(), "\n";
}

while (have_posts()) {
    the_post();
    echo "\n", get_the_title(), ' ', get_permalink(), "\n";
    echo get_the_date(), ' by ', get_the_author(), ', ', get_comments_number(), " comments\n";
    echo get_the_category_list(', '), "\n", get_the_tag_list('', ', '), "\n";
    echo get_post_meta(get_the_ID(), 'subtitle', true), "\n";
    if (is_singular()) {
        the_content();
        echo get_the_author_meta('description'), "\n";
        wp_list_comments(['avatar_size' => 0], get_approved_comments(get_the_ID()));
        echo get_previous_post_link(), get_next_post_link(), "\n";
    }
}
echo $GLOBALS['wp_query']->found_posts, " found\n";

if (is_home()) {
    wp_list_categories(['show_count' => true]);
    wp_list_pages();
    wp_get_archives(['show_post_count' => true]);
}
