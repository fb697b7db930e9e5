<?php

/**
 * The script for `php -S`. Besides the site's own pages, it serves:
 *
 *   /requests/LIST        a list of paths from requests.php, one a line
 *   /read/NAME/ARGUMENT   one read of reads.php
 *   /reads                every read that the oracle compares, as lines of a name, a tab and the answer
 *   /do/NAME/ID           one action of actions.php
 */

require __DIR__ . '/requests.php';
$blog_reads = (fn () => require __DIR__ . '/reads.php')();
[, $blog_route, $blog_name, $blog_argument] = explode('/', $_SERVER['REQUEST_URI']) + ['', '', '', ''];
$blog_argument = ctype_digit($blog_argument) ? (int) $blog_argument : $blog_argument;
if ($blog_route === 'requests') {
    exit(implode("\n", requests($blog_name, $blog_reads)));
}

$_SERVER['SCRIPT_NAME'] = $_SERVER['PHP_SELF'] = '/index.php';
unset($_SERVER['PATH_INFO']);
define('WP_USE_THEMES', true);
require __DIR__ . '/settings.php';
require ABSPATH . 'wp-settings.php';

if ($blog_route === 'read') {
    echo json_encode($blog_reads[$blog_name][1]($blog_argument));
} elseif ($blog_route === 'reads') {
    foreach ($blog_reads as $blog_name => [$blog_kind, $blog_read]) {
        foreach (arguments($blog_kind, false) as $blog_argument) {
            // Each read starts with no local copies, as a request does. Starting WordPress for each takes too long.
            wp_cache_flush_runtime();
            echo "$blog_name/$blog_argument\t", json_encode($blog_read($blog_argument)), "\n";
        }
    }
} elseif ($blog_route === 'do') {
    (require __DIR__ . '/actions.php')[$blog_name]($blog_argument);
} else {
    wp();
    require ABSPATH . WPINC . '/template-loader.php';
}
