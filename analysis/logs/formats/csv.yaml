# Any table with a header that names a step column.
detect: '(?i)^(?! {4})(?:[^=:]*[,;\t|])?[" ]*(?:global.|_)?(?:steps?|iter|iteration)[" ]*(?:[,;\t|][^=:]*)?$'
layout: table
records: '^\| \w+='
