#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "runtime/disk_cache.h"
#include "runtime/testing.h"
#include "support/base64.h"
#include "support/error.h"
#include "support/parallel.h"
#include "support/sha256.h"

namespace fw {
namespace {

namespace fs = std::filesystem;

TEST(Sha256, GivesTheStandardsDigests) {
  EXPECT_EQ(sha256(""), "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855");
  EXPECT_EQ(sha256("abc"), "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
  EXPECT_EQ(sha256("abcdbcdecdefdefgefghfghighijhijkijkljklmklmnlmnomnopnopq"),
            "248d6a61d20638b8e5c026930c3e6039a33ce45964ff2167f6ecedd419db06c1");
  EXPECT_EQ(sha256(std::string(1000000, 'a')), "cdc76e5c9914fb9281a1c7e284d73e67f1809a48a497200e046d39ccc7112cd0");
}

TEST(Base64, KeepsEveryByteAtEveryLength) {
  EXPECT_EQ(to_base64("fooba"), "Zm9vYmE=");
  std::string bytes;
  for (int byte = 255; byte >= -1; bytes += static_cast<char>(byte--)) EXPECT_EQ(from_base64(to_base64(bytes)), bytes);
  EXPECT_THROW(from_base64("Zm 9"), ValueError);
}

TEST(Files, FoldersThatKilledProcessesLeftGoAfterADay) {
  const TemporaryDirectory root;
  const std::array names = {"fusewright-7-0-9-abcdef", "fusewright-7-1-9-abcdef", "fusewright-notes"};
  for (const char* name : names) fs::create_directories(root.path() / name / "inner");
  for (const char* name : {names[0], names[2]})
    fs::last_write_time(root.path() / name, fs::file_time_type::clock::now() - std::chrono::hours(25));
  const ScopedVariable temporary("TMPDIR", root.path());
  for (int made = 0; made < 1000; ++made) const TemporaryDirectory folder;
  EXPECT_FALSE(fs::exists(root.path() / names[0]));
  EXPECT_TRUE(fs::exists(root.path() / names[1]) && fs::exists(root.path() / names[2]));
}

TEST(Files, RefusalsNameThePathAndTheCause) {
  const TemporaryDirectory folder;
  write_file(folder.path() / "four", "1234");
  EXPECT_TRUE(refuses<ValueError>([&] { read_file(folder.path() / "absent"); }, "absent: No such file"));
  EXPECT_TRUE(refuses<ValueError>([&] { read_file(folder.path()); }, "not a regular file"));
  EXPECT_TRUE(refuses<ValueError>([&] { read_file(folder.path() / "four", 3); }, "limit of 3 bytes"));
  EXPECT_TRUE(refuses<ValueError>([&] { write_file(folder.path() / "absent/file", ""); }, "No such file"));
}

class Cache : public testing::Test {
 protected:
  [[nodiscard]] Path entry(std::string_view key) const { return root / "things" / sha256(key); }

  TemporaryDirectory folder;
  Path root = folder.path() / "cache";
  DiskCache cache{root, "things"};
};

TEST_F(Cache, ReturnsWhatWasStoredAndIsPrivate) {
  const std::string value("two\nlines\0and a zero", 20);
  cache.store("key", value);
  EXPECT_EQ(DiskCache(root, "things").find("key"), value);
  EXPECT_FALSE(cache.find("other key"));
  EXPECT_EQ(fs::status(root).permissions(), fs::perms::owner_all);
  EXPECT_EQ(fs::status(entry("key")).permissions(), fs::perms::owner_read | fs::perms::owner_write);
}

TEST_F(Cache, ADamagedEntryIsMissing) {
  cache.store("key", "a value");
  const std::string whole = read_file(entry("key"));
  for (const std::string& damaged :
       {std::string(), whole.substr(0, 30), whole.substr(0, whole.size() - 1), whole + "!"}) {
    write_file(entry("key"), damaged, 0600);
    EXPECT_FALSE(cache.find("key"));
  }
  write_file(entry("other key"), whole, 0600);
  EXPECT_FALSE(cache.find("other key"));
  cache.store("key", "again");
  EXPECT_EQ(cache.find("key"), "again");
}

TEST_F(Cache, AnEntryThatOthersMayWriteIsMissing) {
  cache.store("key", "a value");
  fs::permissions(entry("key"), fs::perms::others_write, fs::perm_options::add);
  EXPECT_FALSE(cache.find("key"));
}

TEST_F(Cache, WorksWhereItCannotWrite) {
  cache.store("key", "a value");
  fs::permissions(root / "things", fs::perms::owner_read | fs::perms::owner_exec);
  constexpr int still_root = 2;
  const auto use_read_only = [&] {
    // Permissions do not bind root.
    constexpr uid_t nobody = 65534;
    if (::geteuid() == 0) {
      for (const fs::path& path : {folder.path(), root, root / "things", entry("key")})
        std::ignore = ::chown(path.c_str(), nobody, nobody);
      if (::setuid(nobody) != 0) return still_root;
    }
    const DiskCache read_only(root, "things");
    read_only.store("other key", "a value");
    return read_only.find("key") == "a value" && !read_only.find("other key") ? 0 : 1;
  };
  const pid_t child = ::fork();
  if (child == 0) ::_exit(use_read_only());
  int status = -1;
  ::waitpid(child, &status, 0);
  fs::permissions(root / "things", fs::perms::owner_all);

  const DiskCache impossible(entry("key") / "under a file", "things");
  impossible.store("key", "a value");
  EXPECT_FALSE(impossible.find("key"));
  if (WIFEXITED(status) && WEXITSTATUS(status) == still_root) GTEST_SKIP() << "root could not give up its privileges";
  EXPECT_EQ(status, 0);
}

TEST_F(Cache, AWriteThatFindsNoRoomLeavesTheEntryAsItWas) {
  cache.store("key", "a value");
  rlimit before{};
  ::getrlimit(RLIMIT_FSIZE, &before);
  const rlimit small{1000, before.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  ::setrlimit(RLIMIT_FSIZE, &small);
  cache.store("key", std::string(2000, 'a'));
  ::setrlimit(RLIMIT_FSIZE, &before);
  std::signal(SIGXFSZ, handler);
  EXPECT_EQ(cache.find("key"), "a value");
  EXPECT_EQ(std::distance(fs::directory_iterator(root / "things"), {}), 1);
}

TEST_F(Cache, RefusesAnotherUsersFolder) {
  if (::chown(root.c_str(), ::geteuid() + 1, -1) != 0) GTEST_SKIP() << "only root can give a folder away";
  EXPECT_TRUE(refuses<ValueError>([&] { DiskCache(root, "things"); }, "belongs to another user"));
}

TEST_F(Cache, ReadersNeverSeeAPartOfAWrite) {
  cache.store("key", std::string(20000, 'a'));
  parallel_for(40, 4, [&](int job) {
    cache.store("key", std::string(20000, static_cast<char>(job)));
    EXPECT_TRUE(cache.find("key"));
  });
}

TEST(CacheDirectory, FollowsTheVariablesInOrder) {
  const ScopedVariable home("HOME", "/home/someone");
  const ScopedVariable relative("XDG_CACHE_HOME", "relative");
  const ScopedVariable unset("FUSEWRIGHT_CACHE_DIR", "");
  EXPECT_EQ(default_cache_directory(), "/home/someone/.cache/fusewright");
  const ScopedVariable caches("XDG_CACHE_HOME", "/caches");
  EXPECT_EQ(default_cache_directory(), "/caches/fusewright");
  const ScopedVariable chosen("FUSEWRIGHT_CACHE_DIR", "/chosen");
  EXPECT_EQ(default_cache_directory(), "/chosen");
}

}  // namespace
}  // namespace fw
