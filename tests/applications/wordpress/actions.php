<?php

/**
 * What visitors do besides reading, by name. Each takes an id.
 */

return [
    // Writes through WordPress's API, which deletes keys of its own accord.
    'edit_post' => fn ($id) => wp_update_post(['ID' => $id, 'post_title' => "Story $id, revised"]),
    'edit_post_meta' => fn ($id) => update_post_meta($id, 'subtitle', "Revised subtitle $id"),
    'tag_post' => fn ($id) => wp_set_post_tags($id, [16], true),
    'add_comment' => fn ($id) => wp_insert_comment([
        'comment_post_ID' => $id,
        'comment_content' => "A late remark on story $id.",
        'comment_date' => '2023-07-01 09:00:00',
    ]),
    'edit_comment' => fn ($id) => wp_update_comment(['comment_ID' => $id, 'comment_content' => 'Withdrawn.']),
    'edit_user' => fn ($id) => wp_update_user(['ID' => $id, 'display_name' => "Author No. $id"]),
    'edit_user_meta' => fn ($id) => update_user_meta($id, 'city', "Town $id"),
    'edit_tag' => fn ($id) => wp_update_term($id, 'post_tag', ['description' => "More on label $id."]),
    'edit_options' => fn ($id) => [update_option('footer_text', "Issue $id"), update_option('sponsor', "Firm $id")],

    // These keep data that is in the cache alone, so deleting their keys would lose it.
    'log_in' => function ($id) {
        $user = get_user_by('login', "writer$id");
        set_transient('session_' . bin2hex(random_bytes(16)), ['user' => $user->ID], HOUR_IN_SECONDS);
    },
    'call_api' => function ($id) {
        wp_cache_add($id, 0, 'rate_limit', HOUR_IN_SECONDS);
        return wp_cache_incr($id, 1, 'rate_limit') <= 100 && user_can($id, 'read');
    },
    'count_view' => fn ($id) => get_post($id) && wp_cache_incr($id, 1, 'views'),
    'open_editor' => function ($id) {
        if (!get_transient("edit_lock_$id")) {
            set_transient("edit_lock_$id", bin2hex(random_bytes(8)), HOUR_IN_SECONDS);
        }
        return get_post($id);
    },
    'close_editor' => fn ($id) => delete_transient("edit_lock_$id"),
    'queue_mail' => function ($id) {
        $address = get_userdata($id)->user_email;
        set_transient('mail_queue', [...(get_transient('mail_queue') ?: []), $address]);
    },
];
