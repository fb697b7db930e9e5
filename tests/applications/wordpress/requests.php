<?php

/**
 * The lists of paths that the test requests: `traffic`, `answers` and `non-copies`.
 */

// For each kind of argument: those in the traffic, and those that the oracle compares. See seed.php.
const ARGUMENTS = [
    'post' => [[101, 130], [101, 102, 103, 135, 136, 137, 900]],
    'page' => [[201, 206], [203, 207, 208]],
    'user' => [[2, 10], [2, 3, 11, 12, 900]],
    'category' => [[2, 6], [2, 3, 7]],
    'tag' => [[8, 17], [8, 9, 18, 19]],
    'comment' => [[2, 25], [2, 3, 4, 70, 71, 72]],
    'rating' => [[0, 3], [1, 4]],
    'site' => [[1, 1], [1]],
];
const OPTIONS = [
    ...['blogname', 'footer_text'], // autoloaded
    ...['banner', 'contact', 'licence', 'map', 'prices', 'sponsor'],
    ...['absent', 'motd'], // missing
];

function arguments(string $kind, bool $inTraffic): array
{
    return match ($kind) {
        'option' => $inTraffic ? OPTIONS : [...OPTIONS, 'hours', 'archive_note', 'holiday'],
        'taxonomy' => ['category', 'post_tag'],
        default => $inTraffic ? range(...ARGUMENTS[$kind][0]) : ARGUMENTS[$kind][1],
    };
}

/** Each format with each argument. */
function paths(array $arguments, string ...$formats): array
{
    $each = fn ($format) => array_map(fn ($argument) => sprintf($format, $argument), $arguments);
    return array_merge(...array_map($each, $formats));
}

/** The requests that leave keys which are not copies. */
function non_copies(array $users, array $posts): array
{
    return [
        ...paths($users, '/do/log_in/%d', '/do/call_api/%d', '/do/queue_mail/%d'),
        ...paths($posts, '/do/count_view/%d', '/do/open_editor/%d'),
    ];
}

function traffic(array $reads): array
{
    $seen = fn ($kind) => arguments($kind, true);
    $paths = [
        ...paths(['', 'page/2/', 'page/3/', 'feed/', 'comments/feed/'], '/%s', '/%s'),
        ...paths($seen('post'), '/posts/story-%d/'),
        ...paths($seen('page'), '/guide-%d/'),
        ...paths($seen('category'), '/posts/category/topic-%d/'),
        ...paths($seen('tag'), '/posts/tag/label-%d/'),
        ...paths($seen('user'), '/posts/author/pen-name-%d/'),
        ...paths(range(1, 6), '/posts/2023/%02d/'),
        ...paths(['river', 'forest', 'harbour'], '/?s=%s'),
        ...paths(['posts', 'categories', 'comments'], '/wp-json/wp/v2/%s'),
        ...paths(['posts/101', 'posts/104', 'pages/201', 'users/2'], '/wp-json/wp/v2/%s'),
        ...paths(range(120, 123), '/do/edit_post/%d', '/do/edit_post_meta/%d', '/do/tag_post/%d', '/do/add_comment/%d'),
        ...paths([8, 9, 10], '/do/edit_user/%d', '/do/edit_user_meta/%d', '/do/edit_options/%d'),
        ...paths([14, 15, 16], '/do/edit_tag/%d', '/do/edit_comment/%d'),
        ...non_copies($seen('user'), range(101, 110)),
        ...paths($seen('user'), '/do/call_api/%d'),
        ...paths(range(101, 105), '/do/count_view/%d', '/do/close_editor/%d'),
    ];
    foreach ($reads as $name => [$kind]) {
        array_push($paths, ...paths($seen($kind), "/read/$name/%s"));
    }
    mt_srand(1);
    shuffle($paths);
    return $paths;
}

function requests(string $list, array $reads): array
{
    return match ($list) {
        'traffic' => traffic($reads),
        'non-copies' => non_copies([2, 3, 11, 12], [101, 102, 135, 136]),
        'answers' => [
            '/reads',
            '/wp-json/wp/v2/posts/135',
            '/',
            '/feed/',
            '/posts/story-101/',
            '/posts/story-135/',
            '/guide-207/',
            '/posts/category/topic-7/',
            '/posts/tag/label-8/',
            '/posts/author/pen-name-11/',
            '/posts/2019/04/',
            '/?s=glacier',
        ],
    };
}
