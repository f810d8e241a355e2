// Writing files that other processes read and write too.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace reprise {

/// Appends to the file with this UTF-8 name, in one write so that another process's text cannot
/// come between. Fails with the reason if it cannot.
void append_to_file(const std::string& path, std::string_view text);

/// Makes the folder, and renames a whole new file into place. If it cannot, nothing changes.
void replace_file(const std::filesystem::path& path, std::string_view contents);

}  // namespace reprise
