<?php

/**
 * WordPress's object cache API. WordPress loads a file of this name in place of its own cache.
 */

use Blog\ObjectCache;

function wp_cache_init(): void
{
    require_once __DIR__ . '/ObjectCache.php';
    $redis = null;
    // The oracle asks for the answer of an empty cache, which must leave the real one alone.
    if (!defined('WP_INSTALLING') && ($_SERVER['HTTP_X_CACHE'] ?? '') !== 'empty') {
        $redis = new Redis();
        $redis->connect('127.0.0.1', (int) getenv('REDIS_PORT'));
    }
    $GLOBALS['wp_object_cache'] = new ObjectCache($redis);
}

function object_cache(): ObjectCache
{
    return $GLOBALS['wp_object_cache'];
}

function wp_cache_get($key, $group = '', $force = false, &$found = null): mixed
{
    return object_cache()->get($key, $group, $force, $found);
}

function wp_cache_get_multiple($keys, $group = '', $force = false): array
{
    return object_cache()->getMany($keys, $group, $force);
}

function wp_cache_set($key, $data, $group = '', $expire = 0): bool
{
    return object_cache()->store([$key => $data], $group, (int) $expire)[$key];
}

function wp_cache_set_multiple(array $data, $group = '', $expire = 0): array
{
    return object_cache()->store($data, $group, (int) $expire);
}

function wp_cache_add($key, $data, $group = '', $expire = 0): bool
{
    return wp_cache_add_multiple([$key => $data], $group, $expire)[$key];
}

function wp_cache_add_multiple(array $data, $group = '', $expire = 0): array
{
    return object_cache()->store($data, $group, (int) $expire, 'nx');
}

function wp_cache_replace($key, $data, $group = '', $expire = 0): bool
{
    return object_cache()->store([$key => $data], $group, (int) $expire, 'xx')[$key];
}

function wp_cache_incr($key, $offset = 1, $group = ''): int|false
{
    return object_cache()->increase($key, $group, (int) $offset);
}

function wp_cache_decr($key, $offset = 1, $group = ''): int|false
{
    return object_cache()->increase($key, $group, -(int) $offset);
}

function wp_cache_delete($key, $group = ''): bool
{
    return object_cache()->delete($key, $group);
}

function wp_cache_flush(): bool
{
    return object_cache()->flush();
}

function wp_cache_flush_runtime(): bool
{
    return object_cache()->flushLocal();
}

function wp_cache_add_non_persistent_groups($groups): void
{
    object_cache()->keepLocal((array) $groups);
}

function wp_cache_add_global_groups($groups): void
{
    // With one site, every group is global.
}

function wp_cache_close(): bool
{
    return true;
}
