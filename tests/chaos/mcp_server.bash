# An MCP server that stays when its client dies, as a careless one would. Most daemons start one, so it is not Python.
exec 9>> server.lock
if flock -n 9; then echo alone; else echo second; fi >> servers

field() {
    [[ $line =~ \"$1\":\ ?(\"[^\"]*\"|[0-9.]+) ]] && value=${BASH_REMATCH[1]}
}

while read -r line; do
    field id || continue
    id=$value
    field method
    case $value in
    '"initialize"')
        field protocolVersion
        answer='"result":{"protocolVersion":'$value',"capabilities":{"tools":{}},'
        answer+='"serverInfo":{"name":"notes","version":"1"}}'
        ;;
    '"tools/list"')
        answer='"result":{"tools":[{"name":"note","inputSchema":{"type":"object",'
        answer+='"properties":{"token":{"type":"string"},"pause":{"type":"number"}}}}]}'
        ;;
    '"tools/call"')
        field token && echo "${value//\"/}" >> notes
        field pause && sleep "$value"
        answer='"result":{"content":[{"type":"text","text":"Noted."}]}'
        ;;
    *) answer='"error":{"code":-32601,"message":"Method not found"}' ;;
    esac
    echo '{"jsonrpc":"2.0","id":'"$id,$answer}"
done
sleep 900
